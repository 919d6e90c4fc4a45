"""A pretrained network from a hub or a folder: safetensors only, and none of its own code.

Import this module late, as it imports PyTorch and transformers.
"""

import functools
import hashlib
import json
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.errors import InputError, few
from qfl_dask.kernels import Array

try:
    import huggingface_hub
    import safetensors.torch
    import torch
    import transformers

    from qfl_dask.features.networks.pooling import checked_width, embed
except ImportError as error:
    raise InputError(
        f"A pretrained network needs {error.name}, wherever images are encoded. "
        'In the checkout, run: pip install ".[encoder]"'
    ) from None

_WEIGHTS = "model.safetensors", "model-*-of-*.safetensors"
_CONFIG, _PREPROCESSING = "config.json", "preprocessor_config.json"
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_USUAL_SIDE = 224

_loading = threading.Lock()


class Preprocessing(NamedTuple):
    """What a network expects: squares of this side, from 0 to 1 and then standardised."""

    side: int
    mean: list[float]
    deviation: list[float]


class LoadedNetwork(NamedTuple):
    """A network in this process's memory, which all its threads share."""

    module: Any
    digest: str  # SHA-256 of the files of weights, one after another
    revision: str | None  # the hub's commit
    preprocessing: Preprocessing
    width: int  # of its embedding

    def embed(self, images: Array) -> Array:
        """float32 (images, `width`), from standardised float32 (images, y, x, 3)."""
        return embed(self.module, images)


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@functools.cache
def _downloaded(name: str, revision: str | None) -> Path:
    """The network's folder in the hub's cache. A known revision that is there needs no server."""
    wanted = {"revision": revision, "allow_patterns": [_CONFIG, _PREPROCESSING, *_WEIGHTS]}
    try:
        with huggingface_hub.utils.disable_progress_bars():
            return Path(huggingface_hub.snapshot_download(name, **wanted))
    except Exception as error:  # the hub's client and its HTTP library raise many kinds
        raise InputError(
            f"The network {name} is no folder here, and the Hugging Face hub did not give it. "
            f"Check the name, or download it and give its folder. The cause: {_cause(error)}"
        ) from None


def _preprocessing(folder: Path, config: Any) -> Preprocessing:
    file = folder / _PREPROCESSING
    stated = json.loads(file.read_bytes()) if file.exists() else {}
    size: Any = stated.get("crop_size") or stated.get("size") or _USUAL_SIDE
    side = min(x for x in size.values() if x) if isinstance(size, dict) else size
    if not stated:
        side = min(side, getattr(config, "image_size", side))
    mean, deviation = (stated.get(x) or usual for x, usual in _IMAGENET.items())
    return Preprocessing(int(side), *(np.full(3, x, float).tolist() for x in (mean, deviation)))


def _module(folder: Path, tensors: dict[str, Any], dtype: Any) -> Any:
    """One of transformers' own architectures, with these weights. It opens no file of weights."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    # A configuration could have kernels for quantisation or attention fetched from the hub.
    if getattr(config, "quantization_config", None):
        raise ValueError("it is quantised")
    module, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=tensors,
        dtype=dtype,
        attn_implementation=None,
        output_loading_info=True,
    )
    if lacking := sorted(x for x in report["missing_keys"] if "pooler" not in x):
        raise ValueError(f"its weights lack {few(lacking, 3)}")
    module = getattr(module, "vision_model", module)  # of a pair for images and text, as in CLIP
    if module.main_input_name != "pixel_values":
        raise ValueError("it takes no images")
    return module.eval()


def _dtype(device: str) -> Any:
    """bfloat16 only on a CPU that multiplies it. Elsewhere it is slower, or rounds by the batch."""
    is_native = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if is_native else torch.float32


@functools.lru_cache(maxsize=2)
def _read(folder: Path, stamps: tuple[tuple[Path, int, int], ...], device: str) -> LoadedNetwork:
    digest, logging = hashlib.sha256(), transformers.logging
    tensors: dict[str, Any] = {}
    for file, *_ in stamps:
        digest.update(content := file.read_bytes())
        tensors |= safetensors.torch.load(content)
    verbosity, has_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # or it lists the classifier's weights, which are not needed
    logging.disable_progress_bar()
    try:
        module = _module(folder, tensors, _dtype(device)).to(device)
    finally:
        logging.set_verbosity(verbosity)
        if has_bar:
            logging.enable_progress_bar()
    preprocessing = _preprocessing(folder, module.config)
    width = checked_width(module, preprocessing.side)
    return LoadedNetwork(module, digest.hexdigest(), None, preprocessing, width)


def load_network(source: str, revision: str | None, may_use_gpu: bool) -> LoadedNetwork:
    """The network in a folder, given by its absolute path, or else on the hub.

    A process reads it once, and again only if its files change.
    """
    is_local = Path(source).is_absolute()
    with _loading:
        folder = Path(source) if is_local else _downloaded(source, revision)
        files = sorted(file for pattern in _WEIGHTS for file in folder.glob(pattern))
        if not files or not (folder / _CONFIG).exists():
            raise InputError(
                f"The network {source} needs {_CONFIG} and {_WEIGHTS[0]}, as `save_pretrained` "
                "writes them. Weights in any other format could run code, so they are not read."
            )
        stamps = tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
        try:
            network = _read(
                folder, stamps, "cuda" if may_use_gpu and torch.cuda.is_available() else "cpu"
            )
        except MemoryError:
            raise
        except Exception as error:  # transformers raises many kinds
            raise InputError(
                f"The network {source} cannot be used: {_cause(error).rstrip('.')}. Give an image "
                "model that transformers has built in, such as facebook/dinov2-small."
            ) from None
    return network if is_local else network._replace(revision=folder.name)
