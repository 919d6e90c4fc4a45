"""Colours for classes, the same in a GeoTIFF and in a picture."""

import colorsys

_GOLDEN = 0.618034  # successive hues stay far apart
_SHADES = ((0.75, 0.90), (0.45, 0.98), (0.85, 0.60))

UNCLASSIFIED_COLOUR = (128, 128, 128)


def class_colours(n_classes: int) -> list[tuple[int, ...]]:
    """An 8-bit (red, green, blue) for each of so many classes."""
    colours = (colorsys.hsv_to_rgb(i * _GOLDEN % 1, *_SHADES[i % 3]) for i in range(n_classes))
    return [tuple(round(255 * channel) for channel in colour) for colour in colours]
