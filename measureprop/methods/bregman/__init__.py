"""Alternating minimization of a Bregman divergence."""
