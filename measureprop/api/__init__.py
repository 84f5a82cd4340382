"""The public calls, which join graphs, seeds, methods and the engine."""
