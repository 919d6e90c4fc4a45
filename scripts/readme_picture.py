"""Draw the README's picture: a Landsat scene, its training polygons, and the map made from them.

python scripts/readme_picture.py DATA      (DATA is the folder of QFL_TEST_DATA)
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

import qfl_dask as qfl

PICTURE = Path(__file__).parents[1] / "docs/images/polygons-to-map.jpg"

folder = Path(sys.argv[1]) / "landsat-nc"
scene = qfl.open_raster(sorted(folder.glob("lsat7*.tif"))[:5])
labels = qfl.open_labels(folder / "landsat96_polygons.shp", like=scene, field="label")
mapped = qfl.PixelClassifier().fit(scene, labels).predict(scene).compute()

picture = qfl.pictures.maps(mapped, scene, bands=[5, 4, 3])
imagery, classes = picture.axes
outlines = ndimage.binary_dilation(labels.values > 0) & np.isfinite(scene[0].values)
imagery.contour(outlines, [0.5], colors="yellow", linewidths=1.3)
imagery.set_title("Landsat 7, and a few labelled polygons")
classes.set_title("The map")
for axes in picture.axes:
    axes.set(xlim=(30, 460), ylim=(420, 20))
picture.set_size_inches(8, 4.6)
picture.savefig(PICTURE, dpi=100, pil_kwargs={"quality": 80, "optimize": True})
