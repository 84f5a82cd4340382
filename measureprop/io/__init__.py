"""Input and output: zarr storage, table parsing, and the readers and writers built on them."""
