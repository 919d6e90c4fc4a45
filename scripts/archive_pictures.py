"""Make the manual's example archive from UC Merced, and draw its pictures into docs/images.

python scripts/archive_pictures.py UCM [--keep FOLDER]

UCM holds the 21 class folders of UC Merced (Yang and Newsam 2010). Pages are drawn by Chromium.
"""

import argparse
import contextlib
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image

import qfl_dask as qfl

IMAGES = Path(__file__).resolve().parents[1] / "docs/images"
CLASSES = [
    "agricultural", "airplane", "beach", "denseresidential", "forest",
    "freeway", "harbor", "parkinglot", "river", "storagetanks",
]  # fmt: skip
N_TILES, N_KNOWN = 400, 5  # in the archive, and labelled in each class


def write_archive(source: Path) -> None:
    """Write archive/, a query that is not in it, five labels a class and the other tiles' truth."""
    files = [file for name in CLASSES for file in sorted((source / name).iterdir())]
    random.Random(0).shuffle(files)
    shutil.copy2(files[N_TILES], "query.tif")
    classes = {}
    Path("archive").mkdir(exist_ok=True)
    for number, file in enumerate(files[:N_TILES]):
        name = f"tile_{number:03}.tif"
        shutil.copy2(file, Path("archive", name))
        classes[name] = file.parent.name
    truth = pd.DataFrame(classes.items(), columns=["file", "class"])
    known = truth.groupby("class").head(N_KNOWN)
    known.to_csv("known.csv", index=False)
    truth.drop(known.index).to_csv("check.csv", index=False)


def screenshot(page: str, width: int, height: int) -> None:
    """Draw the top of a page into picture.png."""
    flags = ["--headless", "--no-sandbox", "--hide-scrollbars", f"--window-size={width},{height}"]
    command = ["chromium", *flags, "--screenshot=picture.png", Path(page).resolve().as_uri()]
    subprocess.run(command, check=True, capture_output=True)


def publish(name: str) -> None:
    """Save picture.png among the manual's images, as a small JPEG."""
    picture = Image.open("picture.png").convert("RGB")
    picture.thumbnail((860, 860))
    picture.save(IMAGES / name, quality=72, optimize=True)


def draw_pictures() -> None:
    features = qfl.QuaternionMoments()
    features.fit_to("archive", "codebook.qfl")
    features.transform_to("archive", "features.zarr")
    qfl.pictures.similar(qfl.search("features.zarr", "query.tif", top=7)).savefig("picture.png")
    publish("search-hits.jpg")

    qfl.explore("features.zarr", report="groups.html", overwrite=True)
    screenshot("groups.html", 1420, 980)
    publish("archive-groups.jpg")

    paper = qfl.QuaternionFeatures(n_words=100, n_patches=100_000).fit("archive")
    qfl.pictures.basis(paper).savefig("picture.png")
    publish("quaternion-basis.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucm", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder to leave the example archive in")
    arguments = parser.parse_args()
    source = arguments.ucm.resolve()
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(folder):
            write_archive(source)
            draw_pictures()


if __name__ == "__main__":
    main()
