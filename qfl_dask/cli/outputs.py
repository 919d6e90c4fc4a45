"""The flags and plumbing that commands share for what they write."""

import html
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from cyclopts import Parameter

from qfl_dask.errors import AlreadyFinished, InputError

if TYPE_CHECKING:
    from qfl_dask.cli.computing import Computing
    from qfl_dask.io.outputs.archives import Summary
    from qfl_dask.io.outputs.publishing import Facts
    from qfl_dask.io.outputs.staging import Output
    from qfl_dask.reports.report import Report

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
        from qfl_dask.io.outputs.staging import Output

        return Output.at(self.path, self.overwrite, update, computing.scratch)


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


def _require_suffix(path: str, suffix: str, flag: str) -> None:
    if not path.lower().endswith(suffix):
        raise InputError(f"{flag} needs a name that ends in {suffix}, not {path}.")


@contextmanager
def _noted_file(
    path: str, overwrite: bool, facts: "Facts | None", note_in: Callable[[bytes], Any]
) -> Iterator[Callable[[str], object]]:
    """A text file that says what it was made from."""
    from qfl_dask.io.outputs.staging import Output, Plan, run_job

    def receipt(file: Any) -> "Facts | None":
        with suppress(ValueError, LookupError, TypeError):
            return None if overwrite else dict(note_in(file.read_bytes()))
        return None

    with run_job(Output.at(path, overwrite), Plan(None, facts, receipt=receipt)) as job:
        yield lambda text: job.target.write_text(text, "utf-8")


@contextmanager
def json_output(
    path: str | None, overwrite: bool, facts: "Facts | None" = None
) -> Iterator[Callable[[Any], object]]:
    """A function that saves a result, if a file was asked for. The path is checked first."""
    if path is None:
        yield lambda result: None
        return
    from qfl_dask.reports.report import as_json

    _require_suffix(path, ".json", "--json")
    with _noted_file(path, overwrite, facts, lambda text: json.loads(text)["job"]) as write:
        yield lambda result: write(as_json(result | ({"job": facts} if facts else {})))


@contextmanager
def picture_output(path: str | None, overwrite: bool) -> Iterator[Callable[[Any], object]]:
    """The same for a picture. Its function is given the plotting module, which is slow to load."""
    if path is None:
        yield lambda draw: None
        return
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.reports import pictures

    _require_suffix(path, ".png", "A picture")
    with staged(path, None, overwrite) as target:
        yield lambda draw: target.write_bytes(draw(pictures).rendered("png"))


def _note_in_page(page: bytes) -> Any:
    note = page.split(b'name="qfl-job" content="', 1)[1].partition(b'"')[0]
    return json.loads(html.unescape(note.decode()))


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Findings:
    json_file: JsonFile = None
    report: str | None = None
    """Also write a self-contained page, with pictures, to this HTML file."""
    overwrite: Overwrite = False

    def deliver(
        self, computing: "Computing", run: Callable[[], "Report"], facts: Callable[[], "Facts"]
    ) -> None:
        """Print a report, and write those of its files that are not there already."""
        paths = [path for path in (self.json_file, self.report) if path]
        known, save, write = facts() if paths else None, None, None
        with ExitStack() as stack:
            if self.json_file:
                with suppress(AlreadyFinished):
                    save = stack.enter_context(json_output(self.json_file, self.overwrite, known))
            if self.report:
                _require_suffix(self.report, ".html", "--report")
                with suppress(AlreadyFinished):
                    page = _noted_file(self.report, self.overwrite, known, _note_in_page)
                    write = stack.enter_context(page)
            if paths and not (save or write):
                raise AlreadyFinished(paths[-1])
            with computing.session():
                print(report := run())
                if save:
                    save(report.figures)
                if write:
                    write(report.page(job=json.dumps(known)))


DEFAULT_FINDINGS = Findings()
