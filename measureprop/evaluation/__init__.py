"""Scoring, explaining and reporting on a run, and suggesting the next seeds."""
