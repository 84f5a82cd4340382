"""Cross-validation and the grid search."""
