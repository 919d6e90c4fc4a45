"""An output appears whole or not at all, replaces only what it was told to, and resumes.

A run claims `.NAME.partial/` beside its output, and works in a folder there. A note in it says
what the work is for, so a later run either takes it over or clears it away.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qfl_dask.errors import AlreadyFinished, InputError, ReadError
from qfl_dask.inputs import unnoted
from qfl_dask.io.outputs.claims import Claim
from qfl_dask.io.outputs.plans import Job, Output, Plan
from qfl_dask.io.outputs.publishing import publish_files, publish_store, successor_of
from qfl_dask.io.outputs.receipts import STORE, Facts, facts_of, seal
from qfl_dask.io.outputs.replacing import (
    check_finished,
    check_half_made,
    is_finished,
    require_no_input,
)
from qfl_dask.io.stores import StoreType, store_type_of
from qfl_dask.jobs.scratch import Scratch
from qfl_dask.locations import (
    Location,
    PathLike,
    absolute,
    copy_file,
    digest,
    locate,
    make_folder,
    names_in,
    remove,
    stamp,
    write_whole,
)
from qfl_dask.version import __version__

__all__ = ["RECORDS", "Job", "Output", "Plan", "facts_of", "require_no_input", "staged", "writing"]

RECORDS = "records"  # the section of scratch that holds an archive's finished rows


@dataclass
class _Note:
    """What a work folder's `job.json` tells a later run."""

    identity: Facts | None  # None if the work cannot be resumed
    old: int | None = None  # the stamp of the output that it may replace
    scratch: str | None = None  # if that is outside the folder
    written: list[str] = field(default_factory=list)  # files that are whole, and on their way
    companions: Sequence[str] = ()


class _Staging:
    """One run's dealings with its output, and with what earlier runs left beside it."""

    def __init__(self, output: Output, plan: Plan) -> None:
        self.output, self.plan = output, plan
        self.final = output.path.resolve() if isinstance(output.path, Path) else output.path
        self.root = self.final.with_name(f".{self.final.name}.partial")
        self.claim = Claim(self.root, output.path)
        self.folder = self.root / self.claim.name
        self.note, self.is_resumed = _Note(None), False
        self.was_absent = False  # until this run published what a killed one had made
        if plan.facts is not None and plan.resumes != "never":
            self.note.identity = plan.facts | {"version": digest(__version__)}
            if plan.resumes == "rows":
                self.note.identity.pop("input", None)

    def existing(self) -> int | None:
        """The stamp of the finished output that is there, if any."""
        return stamp(self.final) if is_finished(self.output.path, self.plan.store_type) else None

    def earlier_work(self) -> dict[Location, _Note]:
        """The folders that killed runs left. Whatever else they left is removed."""
        found = {}
        for name in names_in(self.root):
            if not name.endswith(".claim") and not name.startswith(self.claim.name):
                try:
                    note = (self.root / name / "job.json").read_bytes()
                    found[self.root / name] = _Note(**json.loads(note))
                except (FileNotFoundError, NotADirectoryError, ValueError):
                    self.discard(self.root / name, _Note(None))
        return found

    def discard_scratch(self, note: _Note) -> None:
        self.claim.require()
        if note.scratch and note.scratch.rpartition("/")[2].startswith("qfl-"):
            with suppress(InputError, OSError):  # it may be out of this run's reach
                remove(locate(note.scratch))

    def discard(self, folder: Location, note: _Note) -> None:
        self.discard_scratch(note)
        if folder.is_dir():
            remove(folder / "job.json")  # first, so that half a folder is never resumed
        remove(folder)

    def finish_publishing(self, earlier: dict[Location, _Note]) -> None:
        """Move into place what a killed run had made whole, and drop its folder from `earlier`."""
        stores = [x / "new" / self.final.name for x in earlier if earlier[x].old == self.existing()]
        for store in [successor_of(self.final), *stores] if self.plan.store_type else ():
            if store_type_of(store) == self.plan.store_type and STORE.checked(store):
                self.was_absent = self.existing() is None
                make_folder(self.folder)
                publish_store(store, self.final, self.folder, self.claim)
                remove(self.folder)
                break
        for folder, note in list(earlier.items()):
            if note.written:
                new, now = folder / "new" / self.final.name, self.existing()
                self.was_absent = now is None
                is_copied = now and new.exists() and new.stat().st_size == self.final.stat().st_size
                if now in (None, note.old) or is_copied or not new.exists():
                    publish_files(new.parent, self.final, note.written, note.companions, self.claim)
                self.discard(folder, earlier.pop(folder))

    def check_output(self, earlier: Iterable[_Note]) -> bool:
        """Refuse to replace what may not be. Returns whether the output is to be updated."""
        self.note.old = self.existing()
        if self.note.old is None or (self.was_absent and not self.plan.facts):
            return False
        allowed = [x.old for x in earlier if x.identity and x.identity == self.note.identity]
        return check_finished(self.output, self.plan, self.note.old in allowed)

    def take_over(self, earlier: dict[Location, _Note]) -> None:
        """Continue the work of this same job, and clear away that of any other."""
        if self.output.scratch:
            key = digest(str(self.final), self.note.identity or self.claim.name)
            self.note.scratch = f"{absolute(str(self.output.scratch)).rstrip('/')}/qfl-{key:016x}"
        for folder, note in earlier.items():
            if note.identity and note.identity == self.note.identity and not self.is_resumed:
                self.is_resumed = True
                if note.scratch != self.note.scratch:
                    self.discard_scratch(note)
                # Under a new name, the folder is out of reach of a run that lost its claim.
                self.folder = (
                    folder.rename(str(self.folder)) if isinstance(folder, Path) else folder
                )
                continue
            if note.identity and note.identity != self.note.identity:
                check_half_made(self.output, self.note.identity or {}, note.identity)
            self.discard(folder, note)
        if not self.is_resumed:
            self.discard_successor()

    def discard_successor(self) -> None:
        successor, store_type = successor_of(self.final), self.plan.store_type
        if store_type and store_type_of(successor) in (store_type, None):
            self.claim.require()
            remove(successor)

    def save_note(self) -> None:
        self.claim.require()
        make_folder(self.folder)
        write_whole(self.folder / "job.json", json.dumps(vars(self.note)).encode())

    def target(self, stack: ExitStack) -> Location:
        """Where the job writes. A file is written on the client's disk."""
        new = self.folder / "new"
        if self.plan.store_type and not isinstance(new, Path):
            return successor_of(self.final)
        if not self.plan.store_type:
            remove(new)
        if not isinstance(new, Path):
            new = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="qfl-")))
        make_folder(new)
        return new / self.final.name

    def publish(self, target: Location) -> None:
        self.claim.require()
        if self.plan.store_type:
            seal(target, self.plan.facts)
            publish_store(target, self.final, self.folder, self.claim)
        else:
            note, new = self.note, self.folder / "new"
            names = [self.final.name, *note.companions]
            note.written = [name for name in names if target.with_name(name).exists()]
            for name in note.written if target.parent != new else ():
                copy_file(target.with_name(name), new / name)
            self.save_note()
            publish_files(new, self.final, note.written, note.companions, self.claim)
        self.discard(self.folder, self.note)

    def begin(self) -> bool:
        """Claim the output and make the work folder. Returns whether this is an update."""
        if store := next((parent for parent in self.final.parents if store_type_of(parent)), None):
            raise InputError(f"{self.output.path} lies inside the store {store}. Write elsewhere.")
        try:
            self.claim.acquire()
        except OSError:
            self.check_output([])  # on storage that is read-only, it may well be finished
            raise
        earlier = self.earlier_work()
        self.finish_publishing(earlier)
        try:
            is_update = self.check_output(earlier.values())
        except AlreadyFinished:
            for folder, note in earlier.items():
                self.discard(folder, note)
            self.discard_successor()
            raise
        self.note.companions = self.plan.companions()
        self.take_over(earlier)
        self.save_note()
        return is_update


@contextmanager
def writing(output: Output, plan: Plan) -> Iterator[Job]:
    """Claim an output. What is written to the job's target moves into place if all goes well."""
    staging = _Staging(output, plan)
    require_no_input(output.path)
    with ExitStack() as stack:
        stack.callback(staging.claim.release)
        with unnoted():
            previous = output.path if staging.begin() else None
        note, keeps_work = staging.note, staging.is_resumed
        scratch = Scratch(locate(note.scratch) if note.scratch else staging.folder / "scratch")
        replaced: list[Any] = [output.path, *map(staging.final.with_name, note.companions)]
        try:
            require_no_input(*replaced[1:])
            target = staging.target(stack)
            scratch.open()
            yield Job(target, scratch, staging.claim, plan.facts, previous, output.overwrite)
            if not plan.is_input_same():
                keeps_work = False  # its blocks may be of either version
                raise InputError(f"The input of {output.path} changed meanwhile. Run it again.")
            if previous is None:  # an update reads its own output
                require_no_input(*replaced)
            if staging.existing() not in (None, note.old):
                raise InputError(f"{output.path} was written by something else meanwhile.")
        except BaseException as error:
            staging.claim.require()  # a lost claim is the cause of whatever else went wrong
            is_mistake = isinstance(error, InputError) and not isinstance(error, ReadError)
            if not note.identity or (is_mistake and not keeps_work and not scratch.names(RECORDS)):
                staging.discard_successor()
                staging.discard(staging.folder, note)
            raise
        staging.publish(target)


@contextmanager
def staged(path: PathLike, store_type: StoreType | None, overwrite: bool) -> Iterator[Location]:
    """Where to write a store of this type, or a file, in one go."""
    with writing(Output.at(path, overwrite), Plan(store_type)) as job:
        yield job.target
