"""The randomized minimum cut."""
