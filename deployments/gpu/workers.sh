#!/usr/bin/env bash
# A worker for each GPU of this machine, through tls.sh: workers.sh HOST SCHEDULER-HOST
# The cores are shared out as threads, which decode images and keep the GPU fed.
set -euo pipefail
listed=${CUDA_VISIBLE_DEVICES:-$(nvidia-smi --query-gpu=uuid --format=csv,noheader)}
read -ra gpus <<<"${listed//[$'\n',]/ }"
threads=$((($(nproc) + ${#gpus[@]} - 1) / ${#gpus[@]}))
trap 'kill $(jobs -p) 2>/dev/null' EXIT
for gpu in "${gpus[@]}"; do
    CUDA_VISIBLE_DEVICES=$gpu ./start.sh worker "$1" "$2" --nworkers 1 --nthreads "$threads" &
done
wait -n  # the first to end takes the others with it, and gives its status
