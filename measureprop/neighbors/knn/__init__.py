"""Exact and approximate k-nearest-neighbor search in memory."""
