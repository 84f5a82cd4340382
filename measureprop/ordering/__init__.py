"""Node orderings that improve cache locality and reduce the edges between shards."""
