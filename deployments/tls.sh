#!/usr/bin/env bash
# Run a command so that Dask speaks only TLS, and only to holders of one key:
#     tls.sh KEYS COMMAND...
# The folder KEYS is made on first use. Whoever can read it can run code on the cluster.
set -euo pipefail
keys=$(realpath -m "$1")
shift
if [ ! -f "$keys/key.pem" ]; then
    (
        umask 077
        mkdir -p "$keys"
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
            -subj /CN=qfl -keyout "$keys/key.pem" -out "$keys/cert.pem"
    )
fi
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME=tls
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$keys/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$keys/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$keys/key.pem"
done
exec "$@"
