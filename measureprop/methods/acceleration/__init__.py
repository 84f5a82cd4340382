"""Momentum and preconditioners."""
