"""Make the pictures in the manual's pages on mapping, from qfl's own output on public data.

python scripts/map_pictures.py DATA [NAME...]      (DATA is the folder of QFL_TEST_DATA)

They are written to docs/images. The one of the labelling page needs `chromium`.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import qfl_dask as qfl

IMAGES = Path(__file__).parents[1] / "docs/images"
WIDTH = 1000


def save(pictures, name):
    """Write figures or images side by side, at the height of the first, as one JPEG or PNG."""
    images = [x if isinstance(x, Image.Image) else rendered(x) for x in pictures]
    height = images[0].height
    row = np.hstack(
        [x.convert("RGB").resize((x.width * height // x.height, height)) for x in images]
    )
    image = Image.fromarray(row)
    image.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
    if name.endswith(".png"):
        image = image.quantize(64, Image.Quantize.FASTOCTREE)
    image.save(IMAGES / name, optimize=True, quality=72)


def rendered(figure):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return Image.open(buffer)


def titled(figure, *titles):
    for axes, title in zip(figure.axes, titles, strict=False):
        axes.set_title(title)
    return figure


def raleigh(data):
    """The Landsat scene of the analyst's guide, its polygons, and the model that they train."""
    files = sorted(data.glob("landsat-nc/lsat7_2000_[1-5]0.tif"))
    cube = qfl.open_raster(files, band_names=["blue", "green", "red", "nir", "swir1"])
    polygons = data / "landsat-nc/landsat96_polygons.shp"
    return cube, polygons, qfl.PixelClassifier().fit(cube, polygons)


def land_cover(data):
    cube, polygons, model = raleigh(data)
    sieved = qfl.sieve(model.predict(cube), 12)
    save([qfl.pictures.maps(sieved, cube, polygons)], "land-cover.jpg")


def sieve(data):
    cube, _, model = raleigh(data)
    mapped = model.predict(cube).compute()
    part = {"y": slice(150, 290), "x": slice(170, 330)}
    before = titled(qfl.pictures.maps(mapped[part]), "As classified")
    after = titled(qfl.pictures.maps(qfl.sieve(mapped, 12)[part]), "With --min-pixels 12")
    save([before, after], "sieve.png")


def labelling_page(data):
    cube, polygons, model = raleigh(data)
    with tempfile.TemporaryDirectory() as folder:
        page, shot = Path(folder, "round1.html"), Path(folder, "page.png")
        qfl.suggest(model, cube, page, labels=polygons)
        flags = ["--headless", "--no-sandbox", "--window-size=1100,650", f"--screenshot={shot}"]
        subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
        save([Image.open(shot)], "labelling-page.jpg")


def indian_pines(_):
    sample = qfl.sample_data()
    cube = qfl.open_raster(sample / "cube.tif")
    model = qfl.PixelClassifier().fit(cube, sample / "fields.gpkg")
    save([qfl.pictures.maps(model.classify(cube), cube, sample / "fields.gpkg")], "crops.jpg")


def cloud(data):
    clear, cloudy = (qfl.open_raster(x)[:7] for x in sorted(data.glob("chiapas/*.gtif")))
    model = qfl.PixelClassifier().fit(clear, data / "chiapas/training_data.shp")
    result = model.classify(cloudy, match_radiometry=True)
    save([qfl.pictures.maps(result, cloudy, bands=[3, 2, 1])], "cloud.jpg")


def crop_years(data):
    folder = data / "mato-grosso"
    files = [folder / f"{name}.tif" for name in ("blue", "evi", "mir", "ndvi", "nir", "red")]
    series = qfl.open_raster(files, dates=folder / "timeline")
    model = qfl.PixelClassifier().fit(series, folder / "samples.csv")
    figures = []
    for year in 2010, 2011:
        period = f"{year}-09-01", f"{year + 1}-08-31"
        season = qfl.open_raster(files, dates=folder / "timeline", period=period)
        figures.append(titled(qfl.pictures.maps(model.predict(season)), " to ".join(period)))
    save(figures, "crop-years.png")


def biomass_plots(data):
    """300 random pixels of the biomass raster, which stand in for field plots."""
    truth = np.asarray(Image.open(next(data.glob("biomassters/*agbm.tif"))))
    drawn = np.random.default_rng(0).choice(truth.size, 300, replace=False)
    row, col = np.unravel_index(drawn, truth.shape)
    return pd.DataFrame({"row": row, "col": col, "biomass": truth[row, col]})


def biomass(data):
    july = qfl.open_raster(next(data.glob("biomassters/*_S2_10.tif")))[:10]
    result = qfl.PixelRegressor().fit(july, biomass_plots(data), field="biomass").estimate(july)
    figure = qfl.pictures.amounts(result.drop_vars("novelty"), july, bands=[3, 2, 1])
    save([titled(figure, "Imagery", "Biomass, t/ha")], "biomass.jpg")


PICTURES = land_cover, sieve, labelling_page, indian_pines, cloud, crop_years, biomass

if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    for make in PICTURES:
        if make.__name__ in sys.argv[2:] or not sys.argv[2:]:
            make(Path(sys.argv[1]))
