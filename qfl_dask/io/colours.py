"""The colour of each class: the one that its labels carry, or else one that suits its name."""

import colorsys
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from qfl_dask.kernels.colours import class_colours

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


def as_hex(red: float, green: float, blue: float) -> str:
    return f"#{round(red):02x}{round(green):02x}{round(blue):02x}"


def as_rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def parse_colour(text: str) -> str | None:
    """A colour as "#rrggbb", from that, "34, 139, 34" or a name such as "navy". Else None."""
    from matplotlib.colors import CSS4_COLORS

    text = text.strip().lower()
    text = str(CSS4_COLORS.get(text.replace(" ", ""), text)).lower()
    if found := re.fullmatch(r"#?([0-9a-f]{6})|#([0-9a-f]{6})[0-9a-f]{2}", text):
        return "#" + (found[1] or found[2])
    if re.fullmatch(r"#[0-9a-f]{3}", text):
        return "#" + "".join(2 * digit for digit in text[1:])
    if re.fullmatch(r"(rgba?)?\(?\d+([,; ]+\d+){2,3}\)?", text):
        channels = list(map(int, re.findall(r"\d+", text)))[:3]
        return as_hex(*channels) if max(channels) < 256 else None
    return None


def _usual_colour(name: str) -> str | None:
    words = re.sub(r"[\W_]+", " ", name.casefold())
    words = re.sub(r"\b(non|not|no) \w+", "", words)
    return next((x for pattern, x in _USUAL.items() if re.search(rf"\b({pattern})", words)), None)


def _shade(colour: str, number: int) -> tuple[int, ...]:
    hue, lightness, saturation = colorsys.rgb_to_hls(*(x / 255 for x in as_rgb(colour)))
    turn, step = divmod(number, len(_LIGHTER))
    lightness = (lightness + _LIGHTER[step] - 0.1) % 0.85 + 0.1
    shade = colorsys.hls_to_rgb((hue + 0.03 * turn) % 1, lightness, saturation)
    return tuple(round(255 * channel) for channel in shade)


def colours_of(ids: Sequence[int], attrs: Mapping[Any, Any]) -> list[tuple[int, ...]]:
    """8-bit RGB for these classes of a map, from its `class_colours` and `class_names`."""
    names, given = (
        {int(number): x for number, x in attrs.get(key, {}).items()}
        for key in ("class_names", "class_colours")
    )
    colours, uses = class_colours(len(ids)), Counter[str]()
    for index, number in enumerate(ids):
        if number in given:
            colours[index] = as_rgb(given[number])
        elif usual := _usual_colour(names.get(number, "")):
            colours[index] = _shade(usual, uses[usual])
            uses[usual] += 1
    return colours
