"""The multigrid hierarchy: coarse levels whose nodes are aggregates of strongly connected nodes."""
