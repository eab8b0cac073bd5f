"""Video that is generated, and steered while it plays."""
