"""How a command shows the progress of each step: as a bar in a terminal, or as lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from qfl_dask.jobs.progress import Update

_LOG_SECONDS = 20
_BRIEF_SECONDS = 2  # the bar of a shorter step is erased, so that the result stays in view


@contextmanager
def _as_bar(title: str) -> Iterator[Update]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:<32}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    start = time.monotonic()
    with progress.Progress(*columns, console=Console(file=sys.stderr), refresh_per_second=4) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
        bar.update(task, completed=1, total=1)
        bar.live.transient = time.monotonic() - start < _BRIEF_SECONDS


@contextmanager
def _as_lines(title: str) -> Iterator[Update]:
    start = logged = time.monotonic()

    def update(done: int, total: int) -> None:
        nonlocal logged
        if time.monotonic() > logged + _LOG_SECONDS:
            print(f"{title}: {done:,} of {total:,} blocks", file=sys.stderr, flush=True)
            logged = time.monotonic()

    yield update
    print(f"{title}: 100% in {time.monotonic() - start:.1f} s", file=sys.stderr, flush=True)


def shown_progress(title: str) -> AbstractContextManager[Update]:
    """Show one step on stderr. The context gives a function of the blocks done, and their total."""
    return _as_bar(title) if sys.stderr.isatty() else _as_lines(title)
