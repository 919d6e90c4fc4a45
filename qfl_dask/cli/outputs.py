"""The flags and plumbing that commands share for what they write."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

from cyclopts import Parameter

from qfl_dask.cli.arguments import OUTPUT
from qfl_dask.cli.messages import with_flags
from qfl_dask.errors import AlreadyFinished

if TYPE_CHECKING:
    from qfl_dask.io.outputs.archives import Summary

SOME_INPUTS_FAILED = 3  # an exit status

_LISTED_PROBLEMS = 100

Overwrite: TypeAlias = Annotated[
    bool, Parameter(help="Replace an existing output. The old one stays until the new is finished.")
]
Update: TypeAlias = Annotated[
    bool, Parameter(help="Bring an existing output up to date: redo only new or changed files.")
]
JsonFile: TypeAlias = Annotated[
    str | None, Parameter(name="--json", help="Also write the result to this JSON file.")
]


@Parameter(name="*", group=OUTPUT)
@dataclass(frozen=True, kw_only=True)
class Destination:
    path: Annotated[str, Parameter(name=["--output", "-o"])]
    """Where to write: a path or a URL."""
    overwrite: Overwrite = False


def fail_if_any(problems: list[str], total: int, what: str, where: str) -> None:
    """List the inputs that failed, if any did, and exit with the status that says so."""
    if problems:
        print(f"qfl: {len(problems):,} of {total:,} {what}:", file=sys.stderr)
        for problem in problems[:_LISTED_PROBLEMS]:
            print(f"  {with_flags(problem)}", file=sys.stderr)
        if len(problems) > _LISTED_PROBLEMS:
            print(f"  and {len(problems) - _LISTED_PROBLEMS:,} more.", file=sys.stderr)
        print(where, file=sys.stderr)
        sys.exit(SOME_INPUTS_FAILED)


def report_archive(summary: "Summary", path: object, detail: str = "") -> None:
    """Say what a job on an archive wrote, and fail if it marked any image as missing."""
    if summary.n_new is None:
        print(AlreadyFinished(path))
    else:
        kept = summary.n_rows - summary.n_new
        verbs = ["was" if count == 1 else "were" for count in (summary.n_new, kept)]
        reused = f" {summary.n_new:,} {verbs[0]} processed, and {kept:,} {verbs[1]} done before."
        print(f"Wrote {path}: {summary.n_rows:,} images{detail}.{reused if kept else ''}")
        if summary.n_dropped:
            print(f"Dropped {summary.n_dropped:,} that the input no longer has.")
        if summary.n_unclassified:
            print(f"  Unclassified, as unlike the labels or unsure: {summary.n_unclassified:,}.")
    where = f"{path} has each cause under 'problem'. Repair the files, then pass --update."
    fail_if_any(summary.problems, summary.n_rows, "images are marked missing", where)


@Parameter(name="*", group=OUTPUT)
@dataclass(frozen=True, kw_only=True)
class Findings:
    json_file: JsonFile = None
    report: str | None = None
    """Also write a self-contained page, with pictures, to this HTML file."""
    overwrite: Overwrite = False


DEFAULT_FINDINGS = Findings()
