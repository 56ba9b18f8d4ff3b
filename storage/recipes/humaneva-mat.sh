#!/bin/sh
# HumanEva's HoG features: a folder of Bo's .mat files, or Poppe's DB_V4_multicam.mat.
# Usage: humaneva-mat.sh SOURCE OUTPUT_FOLDER [CAMERA]
set -eu
tftl ingest humaneva "$1" "$2/hog.zarr" --camera "${3:-1}"
