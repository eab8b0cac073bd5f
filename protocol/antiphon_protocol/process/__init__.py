"""What each of Antiphon's processes needs to start: options, keys and logs."""
