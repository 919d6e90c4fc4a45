"""The GPU kernels against plain PyTorch and the CPU; and their words against float64.

python benchmarks/gpu.py IMAGES      (with TRITON_INTERPRET=1, only the words are checked)
"""

import sys
import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
import torch
from encoding import check_words

import qfl_dask as qfl
from qfl_dask.features.quaternion.sampling import sample_patches
from qfl_dask.features.quaternion.word_learning import mean_patches
from qfl_dask.io.images.opening import as_collection
from qfl_dask.kernels.cuda import words
from qfl_dask.kernels.cuda.transfers import resident
from qfl_dask.kernels.devices import is_interpreted


def per_second(count, function):
    function()
    torch.cuda.synchronize()
    return count / harness.timed(lambda: (function(), torch.cuda.synchronize()))[1]


def plain_counts(images, filters, biases, floor):
    patches = images.unfold(1, 5, 1).unfold(2, 5, 1).movedim(3, 5).flatten(3).flatten(0, 2).float()
    variances, means = torch.var_mean(patches, 1, correction=0, keepdim=True)
    patches = ((patches - means) * (variances + floor).rsqrt()).half()
    scores = torch.addmm(biases, torch.nn.functional.pad(patches, (0, 5)), filters)
    found = scores.argmax(1).view(len(images), -1)
    return found.new_zeros(len(images), len(biases)).scatter_add_(1, found, torch.ones_like(found))


def on_the_device(images, codebook):
    pixels, bank = resident(images.to_array()[:2048, :256, :256].values), codebook.on_gpu
    cells = [np.zeros(252, int)] * 2
    ours = per_second(
        len(pixels), lambda: words.search_images(pixels, 5, 1, codebook.floor, bank, cells)
    )
    plain = bank.filters.T, bank.biases.half(), codebook.floor
    theirs = max(
        per_second(len(pixels), lambda n=n: [plain_counts(x, *plain) for x in pixels.split(n)])
        for n in (1, 8, 32)
    )
    print(f"on the device: {ours:,.0f} images/s, {ours / theirs:.1f}x plain PyTorch")
    patches = sample_patches(images, codebook.settings).patches
    rate = per_second(1, lambda: [mean_patches(patches, codebook.bank, "cuda") for _ in range(25)])
    print(f"25 passes over {len(patches):,} patches: {1 / rate:.2f} s")


def from_a_store(source, work):
    harness.qfl("ingest", source, "-o", work / "images.zarr")
    for preset in "paper", "default":
        harness.qfl("scenes", "learn", source, "-o", work / "codebook", "--preset", preset)
        for device in "cpu", "cuda":
            features = qfl.load(work / "codebook").set_params(device=device)
            descriptors = features.transform(work / "images.zarr")
            descriptors[:32].compute()
            rate = len(descriptors) / harness.timed(descriptors.compute)[1]
            report = qfl.evaluate_scenes(descriptors, model=qfl.SceneClassifier(features))
            print(f"{preset} on {device}: {rate:,.0f} images/s, {report.headline}")


def main():
    images = as_collection(source := sys.argv[1])
    codebook = qfl.QuaternionFeatures().fit(images).codebook_.on("cuda")
    check_words(images.paths[:: len(images) // (4 if is_interpreted() else 42)], codebook)
    if not is_interpreted():
        harness.describe_machine()
        print(torch.cuda.get_device_name())
        on_the_device(images, codebook)
        with tempfile.TemporaryDirectory() as work:
            from_a_store(source, Path(work))


if __name__ == "__main__":
    main()
