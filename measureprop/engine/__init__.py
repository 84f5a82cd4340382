"""Sweeps over the shards of a graph, on any executor."""
