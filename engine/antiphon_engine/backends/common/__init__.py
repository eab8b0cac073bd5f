"""All back ends share these: the hub's files, this machine's hardware, and errors in loading."""
