"""Each of Antiphon's processes needs these to start: options, keys and logs."""
