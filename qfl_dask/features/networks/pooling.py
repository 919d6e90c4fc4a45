"""Running a PyTorch network of any architecture, and pooling its layers into one row an image."""

import functools
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from qfl_dask.kernels import Array

_GPU_BATCH = 32
_DEPTH = 0.75  # of the late layer, as a share of all
_LATE_GAIN = 1.4  # its direction varies less between images than the last layer's


def _places(layer: Any) -> Any:
    """float32 (images, places, channels), from a transformer's tokens or from feature maps."""
    return (layer[:, 1:] if layer.ndim == 3 else layer.flatten(2).mT).float()


def _pooled(module: Any, batch: Any) -> Any:
    """A transformer's class token, and the means of the last layer and of a late one.

    The last layer is tuned to the objects in photographs. An earlier one keeps more texture.
    """
    result = module(batch.to(module.device, module.dtype), output_hidden_states=True)
    last, layers = result.last_hidden_state, result.hidden_states
    late = layers[int(_DEPTH * (len(layers) - 1))]
    parts = [last[:, 0].float()] if last.ndim == 3 else []
    parts += [_places(last).mean(1), _places(late).mean(1)]
    *of_last, of_late = map(torch.nn.functional.normalize, parts)
    return torch.cat([*of_last, _LATE_GAIN * of_late], 1)


@functools.cache
def _openmp() -> Any:
    """Its limit holds for the calling thread alone, unlike PyTorch's own."""
    return ThreadpoolController().select(user_api="openmp")


def embed(module: Any, images: Array) -> Array:
    """float32 (images, features), from standardised float32 (images, y, x, 3), on one thread."""
    # On a CPU a batch is hardly faster, and one image alone rounds alike in any company.
    count = _GPU_BATCH if module.device.type == "cuda" else 1
    batches = torch.from_numpy(images).permute(0, 3, 1, 2).split(count)
    torch.get_num_threads()  # a thread's first call sets its count, which would undo the limit
    with _openmp().limit(limits=1), torch.inference_mode():
        return np.vstack([_pooled(module, batch).cpu().numpy() for batch in batches])


def checked_width(module: Any, side: int) -> int:
    """The length of the network's rows. One that gives no steady, finite row is a ValueError."""
    noise = np.random.default_rng(0).standard_normal((1, side, side, 3), np.float32)
    first, second = embed(module, noise), embed(module, noise)
    if not np.allclose(first, second, atol=1e-4):
        raise ValueError("it does not give one image the same finite values each time")
    return int(first.shape[1])
