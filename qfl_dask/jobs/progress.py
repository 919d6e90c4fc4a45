"""Progress bars, which are silent unless someone listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Update: TypeAlias = Callable[[int, int], None]  # done, total
Listener: TypeAlias = Callable[[str], AbstractContextManager[Update]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(listener: Listener | None) -> Iterator[None]:
    """Inside, progress bars go to this listener, or nowhere if it is None."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def section(heading: str) -> AbstractContextManager[None]:
    """Put a heading before the title of each progress bar inside."""
    outer = _listener.get()
    return reporting_to((lambda title: outer(f"{heading}: {title}")) if outer else None)


def progress_bar(title: str) -> AbstractContextManager[Update]:
    """One progress bar, which the caller moves."""
    listener = _listener.get()
    return listener(title) if listener else nullcontext(lambda done, total: None)
