"""Executing a problem, and the run directories, checkpoints and jobs that outlive a process."""
