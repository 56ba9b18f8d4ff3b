#!/bin/sh
# Frames or videos from one fixed camera, its empty scene, and a table of poses in millimetres:
#   file,frame,subject,action,split,torsoProximal_x,torsoProximal_y,torsoProximal_z,...
# Usage: humaneva-frames.sh FRAMES TABLE BACKGROUND OUTPUT_FOLDER
set -eu
tftl ingest humaneva "$1" "$4/frames.zarr" --table "$2" --background "$3"
tftl features "$4/frames.zarr" --kind hog -o "$4/hog.zarr"
