"""Starts or finds the engines that a gateway uses, and pools the links to them."""
