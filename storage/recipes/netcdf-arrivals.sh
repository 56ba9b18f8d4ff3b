#!/bin/sh
# A folder that NetCDF files keep arriving in. Safe to run on a schedule: the first run creates
# the store, and each later one adds the dates that it lacks.
# Usage: netcdf-arrivals.sh FOLDER VARIABLE OUTPUT_FOLDER
set -eu
tftl ingest netcdf "$1" "$3/field.zarr" --variables "$2" --append
