"""Text, pages and plots of runs, evaluations and graphs."""
