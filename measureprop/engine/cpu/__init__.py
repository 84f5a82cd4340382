"""Sweeps on the threads of one process."""
