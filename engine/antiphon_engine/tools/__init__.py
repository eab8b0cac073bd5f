"""This package makes tool calls, on any back end that can continue a reply under a grammar."""
