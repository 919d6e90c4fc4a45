#!/usr/bin/env bash
# One allocation for a whole job: sbatch job.slurm ARGUMENTS-OF-QFL...
# One task is the scheduler, one is the client, and each of the others is a worker.
#SBATCH --job-name=qfl
#SBATCH --ntasks=18
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
set -euo pipefail
export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432  # keep freed memory
exec ./tls.sh ~/.qfl-keys srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python runner.py "$@"
