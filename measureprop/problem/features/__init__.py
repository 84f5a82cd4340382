"""Node features: reading them, and reducing them to standardized rows in node order."""
