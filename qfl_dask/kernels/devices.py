"""The kinds of processor that images are encoded on. Only `kernels.cuda` needs the gpu extra."""

import importlib.util
import os
import shutil
import socket
from typing import Literal, TypeAlias, get_args

from qfl_dask.errors import require_choice

Device: TypeAlias = Literal["auto", "cpu", "cuda"]


def chosen(device: str) -> str:
    """The device that a name means. `auto` is the CPU until the kernels have run on a GPU."""
    require_choice("device", device, get_args(Device))
    return "cpu" if device == "auto" else device


def is_interpreted() -> bool:
    """Whether Triton runs its kernels with NumPy, as it does in tests where there is no GPU."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def require_gpu() -> None:
    """Raise an OSError if no GPU can be used. A job would blame an InputError on one image."""
    lack = f"The device cuda cannot be used on {socket.gethostname()}"
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        raise OSError(f'{lack}. It needs an NVIDIA GPU, and in the checkout: pip install ".[gpu]"')
    import torch

    if is_interpreted():
        return
    if not torch.cuda.is_available():
        raise OSError(
            f"{lack}: PyTorch finds no GPU. Install the NVIDIA driver, and a CUDA build of "
            'PyTorch with pip install ".[gpu]"; or use the device cpu.'
        )
    if torch.cuda.get_device_capability() < (8, 0):
        raise OSError(f"{lack}: its GPU is older than Ampere. Use the device cpu.")
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        raise OSError(f"{lack}: Triton needs a C compiler. Install gcc.")
