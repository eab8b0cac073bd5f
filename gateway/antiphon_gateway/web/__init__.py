"""Holds what every route shares: authentication, bodies, errors and streams."""
