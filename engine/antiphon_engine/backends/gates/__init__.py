"""A gate scores the frames that a watch is shown, and this package has each kind of gate."""
