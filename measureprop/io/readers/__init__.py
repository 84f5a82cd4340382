"""Readers of edges, seeds and vectors."""
