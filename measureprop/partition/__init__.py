"""Conversion of edge lists and matrices to ordered, balanced shards."""
