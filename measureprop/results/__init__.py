"""The result of a run: its arrays, table and summary."""
