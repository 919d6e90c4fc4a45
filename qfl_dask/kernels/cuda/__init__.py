"""The encoders on an NVIDIA GPU, in Triton and PyTorch. Each gives what its CPU twin does."""

from qfl_dask.kernels.devices import require_gpu

require_gpu()
