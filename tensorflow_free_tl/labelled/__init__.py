"""xarray in and out: alignment and coordinates."""
