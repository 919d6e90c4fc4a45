"""`qfl scenes encode` with the default preset, against a ResNet-50 on the same cores.

python benchmarks/against_resnet.py IMAGES PYTHON      (a Python that has torch and transformers)

The network's weights are random, which costs the same. It is spared reading and start-up.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import harness  # isort: split

from qfl_dask.io.images.opening import as_collection

NETWORK = """
import time, torch, transformers
model = transformers.ResNetModel(transformers.ResNetConfig()).eval()
model = model.to(memory_format=torch.channels_last)
for dtype in torch.float32, torch.bfloat16:
    batch = torch.rand(8, 3, 224, 224).to(dtype, memory_format=torch.channels_last)
    with torch.inference_mode():
        model.to(dtype)(batch)
        start = time.perf_counter()
        for _ in range(20):
            model(batch)
    print(f"ResNet-50 at 224×224, {dtype}: {160 / (time.perf_counter() - start):.1f} images/s")
"""


def main():
    images, python = sys.argv[1:]
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        learn = "scenes", "learn", "-o", work / "codebook"
        paths = as_collection(images).paths
        harness.qfl(*learn, *paths[:4])  # fills the kernel cache
        seconds, peak = harness.qfl(*learn, images)
        print(f"qfl learns its codebook in {seconds:.1f} s, {peak:.0f} MiB")
        seconds, peak = harness.qfl(
            "scenes", "encode", work / "codebook", images, "-o", work / "f.zarr"
        )
        print(f"qfl: {len(paths) / seconds:.1f} images/s, {peak:.0f} MiB", flush=True)
    subprocess.run([python, "-c", NETWORK], check=True)


if __name__ == "__main__":
    main()
