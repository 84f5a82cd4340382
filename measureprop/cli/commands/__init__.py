"""One module per command. Each defers its heavy imports until it runs, so that ``--help`` is fast."""
