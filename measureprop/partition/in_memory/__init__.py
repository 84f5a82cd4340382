"""The build of a graph that fits in memory."""
