#!/bin/sh
# Pointing'04: Person01/person01100-90+0.jpg, with its face box in the .txt file beside it.
# Usage: pointing04.sh FOLDER OUTPUT_FOLDER
set -eu
tftl ingest pointing04 "$1" "$2/faces.zarr"
tftl features "$2/faces.zarr" --kind lbp --sqrt -o "$2/lbp.zarr"
