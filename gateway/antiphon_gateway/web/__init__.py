"""What every route shares: authentication, bodies, errors and streams."""
