#!/usr/bin/env bash
#SBATCH --job-name=tftl-fit
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
#
# Fits a model with one worker for each task. With tftl on PATH, from the folder above this one:
#
#   sbatch cluster/fit.sbatch data.zarr --rank 4 -o model.zarr
#
# A minute before the time limit the fit is told to stop. Submitting it again resumes it.
set -euo pipefail

# exec lets the signal reach tftl itself. It starts the workers, so there is no srun here.
exec tftl fit "$@" --cluster "${TFTL_PROFILE:-cluster/slurm-allocation.toml}"
