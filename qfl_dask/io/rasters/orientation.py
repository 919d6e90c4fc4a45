"""Photographs the way up that viewers show them, by their EXIF orientation."""

from dataclasses import dataclass
from typing import Any, Self

from qfl_dask.io.gdal import georeference
from qfl_dask.kernels import Array


@dataclass(frozen=True)
class Orientation:
    """How stored pixels come upright: rows and columns are swapped, and then reversed."""

    swaps: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    @classmethod
    def of(cls, dataset: Any) -> Self:
        """That of an open GDAL dataset. A georeference is of the stored pixels, and overrules."""
        tag = dataset.get_tag_item("EXIF_Orientation")
        if tag in (None, "1") or not georeference(dataset)[1].is_identity:
            return cls()
        return cls(
            tag in ("5", "6", "7", "8"), tag in ("3", "4", "7", "8"), tag in ("2", "3", "6", "7")
        )

    def shape(self, height: int, width: int) -> tuple[int, int]:
        """The upright height and width, from the stored ones."""
        return (width, height) if self.swaps else (height, width)

    def upright(self, planes: Array) -> Array:
        """An upright view of stored (..., y, x)."""
        planes = planes.swapaxes(-2, -1) if self.swaps else planes
        return planes[
            ..., :: -1 if self.reverses_rows else 1, :: -1 if self.reverses_columns else 1
        ]

    def stored_window(
        self, rows: slice, columns: slice, stored_shape: tuple[int, int]
    ) -> list[tuple[int, int]]:
        """The (start, stop) of the stored rows and columns that hold these upright ones."""
        reversals = self.reverses_rows, self.reverses_columns
        axes = zip((rows, columns), self.shape(*stored_shape), reversals, strict=True)
        window = [
            (length - span.stop, length - span.start) if is_reversed else (span.start, span.stop)
            for span, length, is_reversed in axes
        ]
        return window[::-1] if self.swaps else window
