"""What describes a job's output: where it goes, what it is made from, and where it is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qfl_dask.io.outputs.claims import Claim
from qfl_dask.io.outputs.receipts import STORE, Facts, Receipt
from qfl_dask.io.stores import StoreType
from qfl_dask.jobs.scratch import Scratch
from qfl_dask.locations import Location, PathLike, locate


@dataclass(frozen=True)
class Output:
    """Where a result goes, whether it may replace or update one, and where work is kept."""

    path: Location
    overwrite: bool = False
    update: bool = False
    scratch: "Location | None" = None

    @classmethod
    def at(
        cls,
        path: PathLike,
        overwrite: bool,
        update: bool = False,
        scratch: "PathLike | None" = None,
    ) -> "Output":
        return cls(locate(path), overwrite, update, locate(scratch) if scratch else None)

    def __post_init__(self) -> None:
        if isinstance(self.path, Path) and self.path.is_symlink():  # its companions are there too
            object.__setattr__(self, "path", self.path.resolve())


@dataclass(frozen=True)
class Plan:
    """What a job makes, and how to tell whether an existing output is that already."""

    store_type: StoreType | None  # None for a file
    facts: Facts | None = None  # without them, a job is never resumed or found finished
    resumes: Literal["never", "blocks", "rows"] = "never"  # rows: whatever the input is by then
    receipt: Callable[[Location], Receipt | None] = STORE.checked
    changes: Callable[[], str | None] = lambda: None  # what the facts cannot tell
    is_input_same: Callable[[], bool] = lambda: True  # asked when the work is done
    companions: Callable[[], Sequence[str]] = list  # files beside it, to replace or else remove


@dataclass(frozen=True)
class Job:
    """Where a run writes, while it holds the claim on its output."""

    target: Location  # a file's is local, and its companions go beside it
    scratch: Scratch
    claim: Claim
    facts: Facts | None
    previous: "Location | None"  # the output that is being updated
    may_drop: bool  # whatever the previous output has, and the input no longer
