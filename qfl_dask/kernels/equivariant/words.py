"""The first layer's words: of texture, in every pose, and of colour. And where they are applied."""

from typing import NamedTuple

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.symmetry import PATCH_SIDE

FLOOR = 0.04  # added to a patch's variance; the first component has a variance of 1
THRESHOLD = 0.25  # of a response, whose root mean square is 1
COLOUR_GAIN = 16
LEAST_COVER = 0.25  # of the blur's weight
BLUR = 2  # the cells that the blur loses


class Lattice(NamedTuple):
    """Patches lie on a square grid, and their responses are averaged over square cells."""

    stride: int  # between patches, in pixels
    cell: int  # the patches along a side of a cell

    @property
    def pitch(self) -> int:
        return self.stride * self.cell

    def reach(self, ring_side: int = 0) -> int:
        """The pixels a side that one position of the maps, or a ring on them, depends on."""
        return PATCH_SIDE + self.stride * (self.cell - 1) + (BLUR + ring_side) * self.pitch

    def count(self, length: int, ring_side: int = 0) -> int:
        """How many positions of the maps, or rings on them, fit in so many pixels."""
        return max((length - self.reach(ring_side)) // self.pitch + 1, 0)


class Words(NamedTuple):
    """Each word gives a map: its response, averaged over cells and blurred, and the root of that.

    A texture word's response is max(filter · normalised patch − THRESHOLD, 0). Those of the colour
    words are COLOUR_GAIN times a softmax of their scores for the patch's mean.
    """

    filters: Array  # (poses × texture words, points × channels) float32
    colours: Array  # (colour words, channels) float32
    colour_biases: Array  # (colour words,)
