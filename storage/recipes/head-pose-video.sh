#!/bin/sh
# Videos or frames with face boxes and three angles, as in the BU and IDIAP head-pose sets.
# The table has a row for each frame that is wanted, counted from 0:
#   file,frame,left,top,width,height,roll,yaw,pitch,person
#   jam1.avi,0,112,58,90,120,0.4,-1.2,2.0,jam
# Usage: head-pose-video.sh FOLDER TABLE OUTPUT_FOLDER
set -eu
tftl ingest images "$1" "$3/faces.zarr" --table "$2" --size 40x30 \
    --targets roll,yaw,pitch --units degrees --groups person
tftl features "$3/faces.zarr" --kind intensity -o "$3/intensity.zarr"
tftl features "$3/faces.zarr" --kind log-gabor -o "$3/log-gabor.zarr"
