"""Checksummed zarr arrays, manifests and graph stores, on a local file system or S3."""
