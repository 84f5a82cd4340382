"""Graph construction from feature vectors, and neighbor queries for new points."""
