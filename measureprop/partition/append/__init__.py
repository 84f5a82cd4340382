"""Appending edges to a stored graph, and removing edges from it, without a full build."""
