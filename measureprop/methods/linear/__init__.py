"""The methods that solve a symmetric linear system."""
