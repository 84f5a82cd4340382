"""The in-memory learners of Rwebangira's thesis."""
