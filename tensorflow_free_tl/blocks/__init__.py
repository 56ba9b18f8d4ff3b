"""Runs a kernel over blocks of an array: in memory, on Dask, on a GPU."""
