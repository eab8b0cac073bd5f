"""What back ends share: the hub's files and this machine's hardware."""
