"""The build of a stored graph that exceeds the memory budget."""
