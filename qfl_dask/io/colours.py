"""The colour of each class: the one that its labels carry, or else one that suits its name."""

import colorsys
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.colours import UNCLASSIFIED_COLOUR, class_colours

Rgb = tuple[int, ...]  # 8 bits a channel

COLOUR_COLUMNS = ("colour", "color", "rgb", "hex", "fill", "classcolour", "classcolor")

# The first pattern that starts a word of the name decides, so "flooded forest" is a wetland.
_USUAL = {
    r"wetland|marsh|swamp|bog\b|peat|flooded|mangrove|reed": "#4fb0a5",
    r"water\b|waterbod|waters\b|lake|river|sea\b|ocean|pond|reservoir|eau\b|agua|wasser": "#2f6fd0",
    r"snow|ice\b|glacier|cloud": "#dcebf2",
    r"shadow|burn": "#3d3535",
    r"forest|wood|trees?\b|conifer|deciduous|evergreen|broadlea|forêt|bosque|wald": "#1f7a33",
    r"shrub|scrub|bush|heath": "#a3a847",
    r"grass|meadow|pasture|herb|lawn|rangeland|vegetat": "#8fd16a",
    r"crop|agri|arable|farm|cultivat": "#e8c547",
    r"road|street|pave|asphalt|rail": "#55555f",
    r"urban|built|build|develop|settle|resident|industr|impervious|roof|city": "#d1403a",
    r"bare|barren|soil|sand|sediment|rock|desert|beach": "#c9a877",
}
_LIGHTER = (0, 0.16, -0.12, 0.3, 0.08, -0.06, 0.23)  # for further classes of one usual colour
_SPARE_COLOURS = 90
_CHANNEL_WEIGHTS = (3, 4, 2)  # roughly how well the eye tells red, green and blue apart


def as_hex(red: float, green: float, blue: float) -> str:
    return f"#{round(red):02x}{round(green):02x}{round(blue):02x}"


def as_rgb(colour: str) -> Rgb:
    return tuple(bytes.fromhex(colour[1:]))


def parse_colour(text: str) -> str | None:
    """A colour as "#rrggbb", from that, "34, 139, 34" or a name such as "navy". Else None."""
    from PIL import ImageColor

    text = text.strip().lower()
    if re.fullmatch(r"(rgba?)?\(?\d+([,; ]+\d+){2,3}\)?", text):
        text = "rgb({},{},{})".format(*re.findall(r"\d+", text))
    elif re.fullmatch("[0-9a-f]{6}", text):
        text = f"#{text}"
    try:
        channels = ImageColor.getrgb(text.replace(" ", ""))[:3]
    except ValueError:
        return None
    return as_hex(*channels) if max(channels) < 256 else None


def _usual_colour(name: str) -> str | None:
    words = re.sub(r"[\W_]+", " ", name.casefold())
    words = re.sub(r"\b(non|not|no) \w+", "", words)
    return next((x for pattern, x in _USUAL.items() if re.search(rf"\b({pattern})", words)), None)


def _shade(colour: str, number: int) -> Rgb:
    hue, lightness, saturation = colorsys.rgb_to_hls(*(x / 255 for x in as_rgb(colour)))
    turn, step = divmod(number, len(_LIGHTER))
    lightness = (lightness + _LIGHTER[step] - 0.1) % 0.85 + 0.1
    shade = colorsys.hls_to_rgb((hue + 0.03 * turn) % 1, lightness, saturation)
    return tuple(round(255 * channel) for channel in shade)


def _far_from(taken: Sequence[Rgb], count: int) -> list[Rgb]:
    """So many colours of the plain palette, each as unlike those before it as can be."""
    palette = class_colours(count + _SPARE_COLOURS)
    points = np.array(palette) * _CHANNEL_WEIGHTS

    def distances_to(colour: Rgb) -> Array:
        return np.asarray(np.square(points - np.multiply(colour, _CHANNEL_WEIGHTS)).sum(axis=1))

    nearest = reduce(np.minimum, map(distances_to, taken), distances_to(UNCLASSIFIED_COLOUR))
    chosen = []
    for _ in range(count):
        chosen.append(palette[nearest.argmax()])
        nearest = np.minimum(nearest, distances_to(chosen[-1]))
    return chosen


def colours_of(ids: Sequence[int], attrs: Mapping[Any, Any]) -> list[Rgb]:
    """8-bit RGB for these classes of a map, from its `class_colours` and `class_names`."""
    names, given = (
        {int(number): x for number, x in attrs.get(key, {}).items()}
        for key in ("class_names", "class_colours")
    )
    known, uses = dict[int, Rgb](), Counter[str]()
    for number in ids:
        if number in given:
            known[number] = as_rgb(given[number])
        elif usual := _usual_colour(names.get(number, "")):
            known[number] = _shade(usual, uses[usual])
            uses[usual] += 1
    if not known:
        return class_colours(len(ids))
    others = iter(_far_from(list(known.values()), len(ids) - len(known)))
    return [known.get(number) or next(others) for number in ids]
