"""Fitting on the partitions of a Dask frame."""
