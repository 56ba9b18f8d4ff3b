#!/bin/sh
# A .mat file with the samples along the last axis: X (rows, columns, samples) and y (1, samples).
# For .npy and .npz files with the samples first, leave out --sample-axis.
# Usage: matlab-arrays.sh FILE OUTPUT_FOLDER
set -eu
tftl ingest arrays "$1" "$2/arrays.zarr" --x X --y y --sample-axis=-1
