#!/bin/sh
# FG-NET: a folder that holds images/001A02.JPG and points/001a02.pts.
# Usage: fgnet.sh FOLDER OUTPUT_FOLDER
set -eu
tftl ingest fgnet "$1" "$2/faces.zarr"
tftl features "$2/faces.zarr" --kind lbp --sqrt -o "$2/lbp.zarr"
