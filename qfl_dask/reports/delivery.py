"""Writing a report as JSON and as a page, unless those files are there from the same inputs."""

import html
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.io.outputs.receipts import Carrier, Facts, Receipt
from qfl_dask.io.outputs.staging import Job, Output, Plan, writing
from qfl_dask.locations import Location, PathLike, locate
from qfl_dask.reports.report import Report, as_json


def _receipt_in_page(page: Location) -> str:
    text = page.read_bytes().split(b'name="qfl-job" content="', 1)[1].partition(b'"')[0]
    return html.unescape(text.decode())


_PAGE = Carrier(_receipt_in_page)
_JSON = Carrier(lambda file: json.dumps(json.loads(file.read_bytes())["job"]))


def require_suffix(path: str, suffix: str, parameter: str) -> None:
    if not path.lower().endswith(suffix):
        raise InputError(f"{parameter} needs a name that ends in {suffix}, not {path}.")


def _text_job(
    path: str, overwrite: bool, facts: Facts | None, carrier: Carrier
) -> AbstractContextManager[Job]:
    """With `overwrite`, a report is made again even from the same facts."""
    plan = Plan(None, None if overwrite else facts, receipt=carrier.checked)
    return writing(Output.at(path, overwrite), plan)


@contextmanager
def json_output(
    path: str | None, overwrite: bool, facts: Facts | None = None
) -> Iterator[Callable[[Any], object]]:
    """A function that saves a result, if a file was asked for. The path is checked first."""
    if path is None:
        yield lambda result: None
        return
    require_suffix(path, ".json", "`json_file`")
    receipt = {"job": json.loads(str(Receipt(facts)))} if facts else {}
    with _text_job(path, overwrite, facts, _JSON) as job:
        yield lambda result: job.target.write_text(as_json(result | receipt), "utf-8")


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
    known, save, page = facts() if paths else None, None, None
    with ExitStack() as stack:
        if json_file:
            with suppress(AlreadyFinished):
                save = stack.enter_context(json_output(str(json_file), overwrite, known))
        if report:
            require_suffix(str(report), ".html", "`report`")
            with suppress(AlreadyFinished):
                page = stack.enter_context(_text_job(str(report), overwrite, known, _PAGE))
        if paths and not (save or page):
            figures = json.loads(locate(json_file).read_bytes()) if json_file else {}
            return Report(paths[-1], figures, [str(AlreadyFinished(paths[-1]))], lambda: iter(()))
        result = run()
        if save:
            save(result.figures)
        if page:
            page.target.write_text(result.page(job=str(Receipt(known))), "utf-8")
    return result
