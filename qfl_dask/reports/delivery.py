"""Writing a report as JSON and as a page, unless those files are there from the same inputs."""

import html
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.io.outputs.publishing import Facts
from qfl_dask.io.outputs.staging import Output, Plan, run_job
from qfl_dask.locations import PathLike, locate
from qfl_dask.reports.report import Report, as_json


def require_suffix(path: str, suffix: str, flag: str) -> None:
    if not path.lower().endswith(suffix):
        raise InputError(f"{flag} needs a name that ends in {suffix}, not {path}.")


@contextmanager
def _noted_file(
    path: str, overwrite: bool, facts: "Facts | None", note_in: Callable[[bytes], Any]
) -> Iterator[Callable[[str], object]]:
    """A text file that says what it was made from."""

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
    require_suffix(path, ".json", "`json_file`")
    with _noted_file(path, overwrite, facts, lambda text: json.loads(text)["job"]) as write:
        yield lambda result: write(as_json(result | ({"job": facts} if facts else {})))


def _note_in_page(page: bytes) -> Any:
    note = page.split(b'name="qfl-job" content="', 1)[1].partition(b'"')[0]
    return json.loads(html.unescape(note.decode()))


def deliver(
    run: Callable[[], Report],
    facts: Callable[[], Facts | None],
    json_file: "PathLike | None",
    report: "PathLike | None",
    overwrite: bool,
) -> Report:
    """Run an evaluation, and write those of its files that are not there already.

    If all are there and were made from the same `facts`, nothing is run. The result then says so,
    and has the figures of the JSON file.
    """
    paths = [str(path) for path in (json_file, report) if path]
    known, save, write = facts() if paths else None, None, None
    with ExitStack() as stack:
        if json_file:
            with suppress(AlreadyFinished):
                save = stack.enter_context(json_output(str(json_file), overwrite, known))
        if report:
            require_suffix(str(report), ".html", "`report`")
            with suppress(AlreadyFinished):
                write = stack.enter_context(
                    _noted_file(str(report), overwrite, known, _note_in_page)
                )
        if paths and not (save or write):
            figures = json.loads(locate(json_file).read_bytes()) if json_file else {}
            return Report(paths[-1], figures, [str(AlreadyFinished(paths[-1]))], lambda: iter(()))
        result = run()
        if save:
            save(result.figures)
        if write:
            write(result.page(job=json.dumps(known)))
    return result
