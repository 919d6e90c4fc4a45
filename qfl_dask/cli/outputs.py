"""The flags and plumbing that commands share for what they write."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from cyclopts import Parameter

from qfl_dask.errors import InputError

if TYPE_CHECKING:
    from qfl_dask.cli.computing import Computing
    from qfl_dask.io.outputs.archives import Summary
    from qfl_dask.io.outputs.publishing import Facts
    from qfl_dask.io.outputs.staging import Output

SOME_INPUTS_FAILED = 3  # an exit status

_LISTED_PROBLEMS = 100

Overwrite: TypeAlias = Annotated[
    bool, Parameter(help="Replace an existing output, once the new one is whole.")
]
Update: TypeAlias = Annotated[
    bool, Parameter(help="Bring an existing output up to date: redo only new or changed files.")
]
JsonFile: TypeAlias = Annotated[
    str | None, Parameter(name="--json", help="Also write the result to this JSON file.")
]


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Destination:
    path: Annotated[str, Parameter(name=["--output", "-o"])]
    """Where to write: a path or a URL."""
    overwrite: Overwrite = False

    def output(self, computing: "Computing", update: bool = False) -> "Output":
        from qfl_dask.io.locations import locate
        from qfl_dask.io.outputs.staging import Output

        scratch = locate(computing.scratch) if computing.scratch else None
        return Output(locate(self.path), self.overwrite, update, scratch)


def say_finished(path: object) -> None:
    print(f"{path} is already finished, from the same inputs and settings. Nothing was redone.")


def fail_if_any(problems: list[str], total: int, what: str, where: str) -> None:
    if problems:
        print(f"qfl: {len(problems):,} of {total:,} {what}:", file=sys.stderr)
        for problem in problems[:_LISTED_PROBLEMS]:
            print(f"  {problem}", file=sys.stderr)
        if len(problems) > _LISTED_PROBLEMS:
            print(f"  and {len(problems) - _LISTED_PROBLEMS:,} more.", file=sys.stderr)
        print(where, file=sys.stderr)
        sys.exit(SOME_INPUTS_FAILED)


def report_archive(summary: "Summary", path: object, detail: str = "") -> None:
    if summary.n_new is None:
        say_finished(path)
    else:
        kept = summary.n_rows - summary.n_new
        reused = f" {summary.n_new:,} were processed, and {kept:,} were done before." * bool(kept)
        print(f"Wrote {path}: {summary.n_rows:,} images{detail}.{reused}")
        if summary.n_dropped:
            print(f"Dropped {summary.n_dropped:,} that the input no longer has.")
    where = f"{path} has each cause under 'problem'. Repair the files, then pass --update."
    fail_if_any(summary.problems, summary.n_rows, "images are marked missing", where)


@contextmanager
def json_output(
    path: str | None, overwrite: bool, facts: "Callable[[], Facts] | None" = None
) -> Iterator[Callable[[Any], object]]:
    """A function that saves a result, if a file was asked for. The path is checked first."""
    if path is None:
        yield lambda result: None
        return
    if not path.lower().endswith(".json"):
        raise InputError(f"--json needs a name that ends in .json, not {path}.")
    from qfl_dask.io.locations import locate
    from qfl_dask.io.outputs.staging import Output, Plan, run_job

    def receipt(file: Any) -> "Facts | None":
        with suppress(ValueError, LookupError, TypeError):
            return None if overwrite else dict(json.loads(file.read_bytes())["job"])
        return None

    plan = Plan(None, facts() if facts else None, receipt=receipt)
    with run_job(Output(locate(path), overwrite), plan) as job:
        note = {"job": job.facts} if job.facts else {}
        yield lambda result: job.target.write_text(
            json.dumps(result | note, indent=2) + "\n", "utf-8"
        )


@contextmanager
def picture_output(path: str | None, overwrite: bool) -> Iterator[Callable[[Any], object]]:
    """The same for a figure."""
    if path is None:
        yield lambda figure: None
        return
    if not path.lower().endswith(".png"):
        raise InputError(f"A picture needs a name that ends in .png, not {path}.")
    from qfl_dask.io.outputs.staging import staged

    with staged(path, None, overwrite) as target:
        yield lambda figure: figure.savefig(str(target), format="png", dpi=110)
