"""The algorithms: what to compute on a graph. See `base` for their interface and `solver` for the loop."""
