#!/bin/sh
# A folder of images for each class, as in the ORL faces: s1/1.pgm, s1/2.pgm, s2/1.pgm, ...
# Usage: class-folders.sh FOLDER OUTPUT_FOLDER
set -eu
tftl ingest images "$1" "$2/images.zarr"
tftl features "$2/images.zarr" --kind intensity -o "$2/intensity.zarr"
