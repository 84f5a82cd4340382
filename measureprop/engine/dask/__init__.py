"""The executor that runs sweeps on dask workers."""
