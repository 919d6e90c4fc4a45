"""Print, as JSON, what QGIS shows of a file. It runs in the system's Python, which has QGIS.

python3 qgis_view.py FILE LON,LAT...
"""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor

_REACH = 2e-5  # degrees


def legend_of(layer):
    renderer = layer.renderer()
    if renderer.type() == "paletted":
        return {int(x.value): [x.label, x.color.name()] for x in renderer.classes()}
    if renderer.type() == "categorizedSymbol":
        return {
            int(x.value()): [x.label(), x.symbol().color().name()] for x in renderer.categories()
        }
    return None


def colour_at(layer, lon, lat):
    """The colour that is drawn at a place on Earth, or None if nothing is."""
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(QgsCoordinateReferenceSystem("EPSG:4326"))
    settings.setBackgroundColor(QColor(0, 0, 0, 0))
    settings.setOutputSize(QSize(9, 9))
    settings.setExtent(QgsRectangle(lon - _REACH, lat - _REACH, lon + _REACH, lat + _REACH))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    colour = job.renderedImage().pixelColor(4, 4)
    return colour.name() if colour.alpha() else None


def view(path, *places):
    layer = QgsVectorLayer(path, "map") if ".gpkg" in path else QgsRasterLayer(path, "map")
    assert layer.isValid(), layer.error().message()
    colours = [colour_at(layer, *map(float, place.split(","))) for place in places]
    return {"crs": layer.crs().authid(), "legend": legend_of(layer), "colours": colours}


application = QgsApplication([], False)
application.initQgis()
print(json.dumps(view(*sys.argv[1:])))
application.exitQgis()
