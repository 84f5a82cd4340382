"""A job's inputs, read, validated and matched to the graph."""
