#!/usr/bin/env bash
# One part of a cluster, through tls.sh. HOST is this machine's address on the cluster's network.
#     start.sh scheduler HOST
#     start.sh worker HOST SCHEDULER-HOST [OPTIONS-OF-DASK-WORKER...]
set -euo pipefail
: "${DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION:?run this through tls.sh}"
# Keep freed memory: else a Dask worker hands memory back at once, and faults every block in anew.
export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432
# Dask's HTTP pages have no password.
private=(--host "$2" --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0)
case $1 in
    scheduler) exec dask scheduler "${private[@]}" --port 8786 ;;
    worker) exec dask worker "tls://$3:8786" "${private[@]}" --nthreads 1 --nworkers "$(nproc)" "${@:4}" ;;
    *) echo "Start a scheduler or a worker, not $1." >&2; exit 1 ;;
esac
