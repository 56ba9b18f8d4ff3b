"""From a cluster profile to a Dask client."""
