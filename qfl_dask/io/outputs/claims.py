"""One writer an output, on any storage: no file locks, and no clocks that must agree.

A run writes a claim under a name of its own, and then lists the folder. Of two that race, at least
one sees the other and steps back. The holder keeps rewriting a heartbeat. Its claim lapses when
another run finds its process gone or, failing that, sees no heartbeat for a whole lease.
"""

import json
import logging
import os
import random
import socket
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import psutil

from qfl_dask.jobs.progress import progress_bar
from qfl_dask.locations import Location, make_folder, names_in, remove, write_whole

LEASE_SECONDS = 30.0
_BEATS_A_LEASE, _POLL_SECONDS = 10, 0.5
_DEAD, _PAUSED = ("dead", "zombie"), ("stopped", "tracing-stop")


def _read(file: Location) -> bytes:
    """In one request: on an object store, an open file fails if it is rewritten meanwhile."""
    return file.read_bytes() if isinstance(file, Path) else bytes(file.fs.cat_file(file.path))


def _machine() -> str:
    """A name shared by processes that see the same process ids; containers each have their own."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _process_status(holder: dict[str, Any]) -> str | None:
    """The state of a claim's process in psutil's words, or None if this machine cannot tell."""
    if holder["machine"] != _machine():
        return None
    try:
        return str(psutil.Process(holder["pid"]).status())
    except psutil.Error as error:
        return "dead" if isinstance(error, psutil.NoSuchProcess) else None


class Claim:
    """The sole right to write `output`, kept as files in `folder`."""

    def __init__(self, folder: Location, output: Location) -> None:
        self.folder, self.output, self.name = folder, output, uuid.uuid4().hex
        self._file = folder / f"{self.name}.claim"
        self._heard: dict[str, tuple[bytes, float]] = {}  # each rival's last heartbeat, and when
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def _is_silent(self, rival: Location, is_paused: bool) -> bool:
        """Whether a whole lease has passed, on this run's clock, with no new heartbeat."""
        beat = b""
        with suppress(FileNotFoundError):
            beat = _read(rival.with_suffix(".beat"))
        if is_paused or rival.name not in self._heard or self._heard[rival.name][0] != beat:
            self._heard[rival.name] = beat, monotonic()
        return monotonic() - self._heard[rival.name][1] > LEASE_SECONDS

    def _rival(self) -> str | None:
        """Who else has a live claim. Those that have lapsed are removed."""
        for name in names_in(self.folder):
            if name.endswith(".claim") and name != self._file.name:
                holder = {"host": "an unknown host", "pid": 0, "machine": None}
                try:
                    with suppress(ValueError):  # a power cut may leave it empty
                        holder = json.loads(_read(self.folder / name))
                except FileNotFoundError:
                    continue
                status = _process_status(holder)
                is_dead, is_paused = status in _DEAD, status in _PAUSED
                if not is_dead and not self._is_silent(self.folder / name, is_paused):
                    return f"process {holder['pid']} on {holder['host']}"
                remove(self.folder / name)
        return None

    def _write(self, attempts: int = 5) -> None:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "machine": _machine()}
        try:
            make_folder(self.folder)
            write_whole(self._file, json.dumps(holder).encode())
        except (FileNotFoundError, FileExistsError):  # another run is tidying the folder
            if not attempts:
                raise
            self._write(attempts - 1)

    def _try(self) -> str | None:
        """Take the claim, or say who has it."""
        while not (rival := self._rival()):
            self._write()
            if not self._rival() and self._file.exists():
                return None
            remove(self._file)
            sleep(random.uniform(0, _POLL_SECONDS))
        return rival

    def acquire(self) -> None:
        """Wait for any other run to finish, or for its claim to lapse."""
        if rival := self._try():
            logging.getLogger("qfl_dask").warning(
                "%s is being written by %s. Waiting for it to finish.", self.output, rival
            )
            with progress_bar("Waiting") as update:
                while self._try():
                    update(0, 1)
                    sleep(_POLL_SECONDS)
        self._heart.start()

    def _beat(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _BEATS_A_LEASE):
            with suppress(Exception):  # each storage has errors of its own, and the next may pass
                if self._file.exists():
                    write_whole(self._file.with_suffix(".beat"), uuid.uuid4().bytes)

    def require(self) -> None:
        """Raise if the claim is lost. Call this before each step that replaces or deletes."""
        if not self._file.exists():
            raise OSError(
                f"This run has lost its claim on {self.output}: it was silent for so long that "
                f"another took over, or {self.folder} was deleted. Run it again."
            )

    def release(self) -> None:
        """Give up the claim, and remove the folder if nothing else is in it."""
        self._released.set()
        if self._heart.is_alive():
            self._heart.join()
        with suppress(OSError):  # a claim that stays will lapse
            remove(self._file.with_suffix(".beat"))
            remove(self._file)
            if isinstance(self.folder, Path):
                self.folder.rmdir()
