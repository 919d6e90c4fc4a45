"""Moving arrays to the GPU. Each thread has a stream, so its copies overlap the others' kernels."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from qfl_dask.kernels import Array
from qfl_dask.kernels.devices import is_interpreted

_THREADS_AT_WORK = 4  # the others decode meanwhile
_SHARE_OF_MEMORY = 4 * _THREADS_AT_WORK
_INTERPRETED_BYTES = 16 << 20
_SENT_AS_THEY_ARE = ("uint8", "int8", "uint16", "int16", "int32", "float16")

_local, _at_work = threading.local(), threading.Semaphore(_THREADS_AT_WORK)


@contextmanager
def own_stream() -> Iterator[None]:
    """Inside, this thread's work goes to its own stream. Only a few threads may be inside."""
    if not (is_interpreted() or hasattr(_local, "stream")):
        _local.stream = torch.cuda.Stream()
    try:
        with _at_work, nullcontext() if is_interpreted() else torch.cuda.stream(_local.stream):
            yield
    except torch.OutOfMemoryError:
        raise OSError("The GPU is out of memory. Use fewer workers, or smaller images.") from None


def batch_bytes() -> int:
    """How much of the GPU's memory one thread's batch may take."""
    if is_interpreted():
        return _INTERPRETED_BYTES
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return (torch.cuda.mem_get_info()[0] + cached) // _SHARE_OF_MEMORY


def stacked(arrays: Sequence[Array]) -> torch.Tensor:
    """Arrays of one shape as one tensor, through pinned memory. Wide types become float32."""
    name, is_real = arrays[0].dtype.name, not is_interpreted()
    dtype = getattr(torch, name) if name in _SENT_AS_THEY_ARE else torch.float32
    staged = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=is_real)
    with np.errstate(over="ignore"):
        np.stack(arrays, out=staged.numpy(), casting="unsafe")
    return staged.to("cuda" if is_real else "cpu", non_blocking=True)


def upload(array: Array) -> torch.Tensor:
    """A copy of an array on the GPU, for this thread's stream alone."""
    return stacked([array])[0]


def resident(array: Array) -> torch.Tensor:
    """A copy of an array on the GPU, which any thread may use."""
    tensor = upload(array)
    if not is_interpreted():
        torch.cuda.current_stream().synchronize()
    return tensor


def download(tensor: torch.Tensor) -> Array:
    """A tensor as an array on the host."""
    return tensor.cpu().numpy()
