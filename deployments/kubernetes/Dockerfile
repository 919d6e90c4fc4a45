# In the checkout: docker build -f deployments/kubernetes/Dockerfile -t qfl-dask:0.2.0 .
FROM python:3.13-slim AS build
ARG VENV=/opt/qfl
ARG EXTRAS=demo,parquet,s3
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY qfl_dask qfl_dask
RUN python -m venv tools && tools/bin/pip install --quiet --constraint constraints.txt uv
RUN tools/bin/uv build --quiet --wheel --python tools/bin/python
RUN python -m venv --without-pip $VENV
RUN tools/bin/uv pip install --quiet --python $VENV/bin/python --compile-bytecode \
    --constraint constraints.txt "$(ls dist/*.whl)[$EXTRAS]"

FROM python:3.13-slim
ARG VENV=/opt/qfl
# rasterio's wheel needs it, and the slim image lacks it.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -r /var/lib/apt/lists
COPY --from=build $VENV $VENV
# Kernels are compiled for each node's CPU. They are cached under HOME if that is writable.
ENV PATH=$VENV/bin:$PATH HOME=/tmp USER=qfl OPENBLAS_NUM_THREADS=1
# Keep freed memory: else a Dask worker hands memory back at once, and faults every block in anew.
ENV MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432
USER 10001:10001
WORKDIR /tmp
CMD ["qfl", "--help"]
