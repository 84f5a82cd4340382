"""Which row of a table is its header, and which role each column has, for edges, seeds and vectors."""
