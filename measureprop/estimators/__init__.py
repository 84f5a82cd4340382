"""scikit-learn adapters over the public calls."""
