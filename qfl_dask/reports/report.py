"""What an evaluation found: as JSON, as text, and as one self-contained page."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from qfl_dask.errors import InputError
from qfl_dask.io.outputs.staging import staged
from qfl_dask.locations import PathLike, suffix_of
from qfl_dask.reports.drawings import Drawing
from qfl_dask.reports.pages import render
from qfl_dask.signatures import unsigned

if TYPE_CHECKING:
    from qfl_dask.reports.figures import Picture


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[object]]  # the header, then the others
    is_drawn: bool = False  # a page has a picture in its place

    def __str__(self) -> str:
        widths = [max(map(len, map(str, column))) for column in zip(*self.rows, strict=True)]
        lines = [self.title]
        for first, *rest in self.rows:
            cells = (str(cell).rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
            lines.append("  ".join([str(first).ljust(widths[0]), *cells]))
        return "\n".join(lines)


class Plate(NamedTuple):
    """A picture in a report, with its caption."""

    content: "Drawing | Picture"
    caption: str

    @property
    def layout(self) -> str | None:
        """The name of the macro that lays out a drawing in a page. None for a figure."""
        return type(self.content).__name__ if isinstance(self.content, Drawing) else None

    @property
    def picture(self) -> "Picture":
        """The content as a matplotlib figure."""
        from qfl_dask.reports.figures import figure_of

        return figure_of(self.content) if isinstance(self.content, Drawing) else self.content

    @property
    def svg(self) -> str:
        """The figure as an element of a page. matplotlib escapes its text."""
        return "<svg" + self.picture.rendered("svg").decode().partition("<svg")[2]


Part: TypeAlias = str | Table
Plates: TypeAlias = Iterator[tuple[str, Plate]]  # by title


def as_json(figures: Mapping[str, Any]) -> str:
    return unsigned(json.dumps(figures, indent=2)) + "\n"


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, Any]):
    """A result. Index it for its figures, print it, show it in Jupyter, or `save` it."""

    title: str
    figures: dict[str, Any]
    parts: Sequence[Part]
    draw: Callable[[], Plates]  # pictures may take computing, so they wait until they are wanted
    headline: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.parts))

    @cached_property
    def plates(self) -> dict[str, Plate]:
        """Each `picture` and its `caption`, by title."""
        return dict(self.draw())

    def page(self, whole: bool = True, job: str = "") -> str:
        """The report as HTML: a `whole` document, or a part of one. `job` is its receipt."""
        opening = list(itertools.takewhile(lambda part: isinstance(part, str), self.parts))
        page = render("reports/page.html", report=self, opening=opening, whole=whole, job=job)
        return unsigned(page)

    def _repr_html_(self) -> str:
        return self.page(whole=False)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        """Write the page to a path that ends in `.html`, or the figures to one in `.json`."""
        if (suffix := suffix_of(path)) not in (".html", ".json"):
            raise InputError(f"A report needs a name that ends in .html or .json, not {path}.")
        with staged(path, None, overwrite) as target:
            target.write_text(self.page() if suffix == ".html" else as_json(self.figures), "utf-8")
        return self
