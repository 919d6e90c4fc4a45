"""An output appears whole or not at all, replaces only what it was told to, and resumes.

A job works in `.NAME.partial/KEY/` beside its output. The key is a digest of all that the result
depends on, so the work of two different jobs can never meet.
"""

import json
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qfl_dask.errors import AlreadyFinished, InputError, ReadError
from qfl_dask.io.outputs.publishing import Facts, publish, seal, store_receipt
from qfl_dask.io.stores import Kind, kind_of, record_of
from qfl_dask.jobs.scratch import Scratch
from qfl_dask.locations import (
    Location,
    PathLike,
    absolute,
    digest,
    locate,
    make_folder,
    remove,
    stamp,
    write_whole,
)
from qfl_dask.version import __version__

RECORDS = "records"  # the section of scratch that holds an archive's finished rows


@dataclass(frozen=True)
class Output:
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


def facts_of(**what: object) -> Facts:
    """`input` is the one fact that --update lets change."""
    return {name: digest(value) for name, value in ({"device": "cpu"} | what).items()}


@dataclass(frozen=True)
class Plan:
    kind: Kind | None  # None for a file
    facts: Facts | None = None  # without them, a job is never resumed or found finished
    resumes: Literal["never", "blocks", "rows"] = "never"  # rows: whatever the input is by then
    receipt: Callable[[Location], Facts | None] = store_receipt
    changes: Callable[[], str | None] = lambda: None  # what the facts cannot tell
    is_input_same: Callable[[], bool] = lambda: True  # asked when the work is done
    companions: Sequence[str] = ()  # files beside the output: each is replaced, or else removed


@dataclass(frozen=True)
class Job:
    target: Location  # where to write: a file's is local, and its companions go beside it
    scratch: Scratch
    facts: Facts | None
    previous: "Location | None"  # the output that is being updated
    may_drop: bool  # whatever the previous output has, and the input no longer


def _place(location: Location) -> object:
    """Equal for two names of one file."""
    if isinstance(location, Path) and location.exists():
        return location.stat().st_dev, location.stat().st_ino
    return absolute(str(location))


class Inputs:
    def __init__(self, paths: Iterable[str]) -> None:
        self.places = {_place(locate(path)) for path in paths}

    def require_apart(self, *outputs: Location) -> None:
        for output in outputs:
            if _place(output) in self.places:
                raise InputError(f"{output} is also an input, so it stays. Choose another name.")


def _is_taken(path: Location, kind: Kind | None) -> bool:
    """Whether a result is there. What is not ours to replace is an error."""
    if not path.exists() or (kind and path.is_dir() and not any(path.iterdir())):
        return False
    if kind_of(path) != kind or path.is_dir() != bool(kind):
        what = f"a qfl {kind} store" if kind else "a file"
        raise InputError(f"{path} exists and is not {what}, so it stays. Choose another name.")
    return not kind or record_of(path).get("complete") is True


def _differences(ours: Facts, theirs: Facts) -> list[str]:
    return [name for name in ours if ours[name] != theirs.get(name)]


def _why_not(differences: list[str]) -> str:
    if differences == ["input"]:
        return "and its input has changed since. Start afresh with --update or --overwrite."
    others = " and ".join(differences)
    return f"with another {others}. Finish it as it was begun, or start afresh with --overwrite."


class _Staging:
    def __init__(self, output: Output, plan: Plan) -> None:
        self.output, self.plan = output, plan
        self.final = output.path.resolve() if isinstance(output.path, Path) else output.path
        self.root = self.final.with_name(f".{self.final.name}.partial")
        self.identity = (plan.facts or {}) | {"version": digest(__version__)}
        if plan.resumes == "rows":
            self.identity.pop("input", None)
        self.resumes = plan.facts is not None and plan.resumes != "never"
        key = f"{digest(self.identity):016x}" if self.resumes else uuid.uuid4().hex
        self.folder = self.root / key
        self.note = self.folder / "job.json"

    def scratch(self, folder: Location) -> Location:
        if self.output.scratch is None:
            return folder / "scratch"
        return locate(absolute(str(self.output.scratch))) / f"qfl-{digest(str(folder)):016x}"

    def discard(self, folder: Location) -> None:
        for part in folder / "job.json", self.scratch(folder), folder:
            remove(part)
        if isinstance(self.root, Path):
            with suppress(OSError):  # unless another job is at work in it
                self.root.rmdir()

    def finish(self, written: Location) -> None:
        for name in self.plan.companions:
            if (written / name).exists():
                publish(written / name, self.final.with_name(name), self.folder / "old")
            elif self.final.with_name(name).is_file():
                remove(self.final.with_name(name))
        publish(written / self.final.name, self.final, self.folder / "old")
        self.discard(self.folder)

    def _in_the_way(self) -> int | None:
        return stamp(self.final) if _is_taken(self.output.path, self.plan.kind) else None

    def check_output(self) -> tuple[int | None, bool]:
        """The stamp of the result to replace, and whether that one is to be updated."""
        output, plan, path = self.output, self.plan, self.output.path
        if store := next((parent for parent in self.final.parents if kind_of(parent)), None):
            raise InputError(f"{path} lies inside the store {store}. Choose another place.")
        if (replaced := self._in_the_way()) is None:
            return None, False
        was_allowed = self.note.exists() and json.loads(self.note.read_bytes())["old"] == replaced
        made_from = plan.receipt(path) if plan.facts else None
        differences = _differences(plan.facts or {}, made_from or {})
        if made_from and not differences and not (change := plan.changes()):
            self.discard(self.folder)
            raise AlreadyFinished(path)
        can_update = bool(made_from) and set(differences) <= {"input"}
        if output.overwrite or was_allowed or (output.update and can_update):
            return replaced, can_update and output.update
        if can_update and plan.resumes != "never":
            change = "was made from other input" if differences else change
            raise InputError(f"{path} exists, and {change}. Pass --update, or --overwrite.")
        cause = f", and was made with another {' and '.join(differences)}" if made_from else ""
        if output.update and not made_from:
            cause = ", and is not as qfl left it"
        raise InputError(
            f"{path} exists{cause}. Choose another name, or replace it with --overwrite."
        )

    def clear_other_jobs(self) -> None:
        others = [x for x in self.root.iterdir() if x != self.folder] if self.root.is_dir() else []
        for other in others:
            if not (other / "job.json").is_file():
                continue
            with suppress(FileNotFoundError):
                theirs = json.loads((other / "job.json").read_bytes())["identity"]
                differences = _differences(self.identity, theirs)
                if not (self.output.overwrite or (self.output.update and differences == ["input"])):
                    raise InputError(f"{self.output.path} is half made, {_why_not(differences)}")
            self.discard(other)

    def require_unchanged(self, replaced: int | None) -> None:
        if self._in_the_way() not in (None, replaced):
            raise InputError(f"{self.output.path} was written by something else meanwhile.")


@contextmanager
def run_job(output: Output, plan: Plan) -> Iterator[Job]:
    """What is written to the job's target moves to the output if all goes well."""
    staging = _Staging(output, plan)
    folder, name = staging.folder, staging.final.name
    if plan.kind and "job" in record_of(folder / "new" / name) and staging.note.exists():
        staging.require_unchanged(json.loads(staging.note.read_bytes())["old"])
        staging.finish(folder / "new")  # it was whole, and on its way into place
    replaced, is_updated = staging.check_output()
    staging.clear_other_jobs()
    was_begun, scratch = staging.note.exists(), Scratch(staging.scratch(folder))
    with ExitStack() as stack:
        written = folder / "new"
        if not plan.kind:
            remove(written)
            if not isinstance(written, Path):
                written = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="qfl-")))
        try:
            make_folder(written)
            if staging.resumes:
                note = {"identity": staging.identity, "old": replaced}
                write_whole(staging.note, json.dumps(note).encode())
            scratch.open()
            yield Job(
                written / name,
                scratch,
                plan.facts,
                output.path if is_updated else None,
                output.overwrite,
            )
            if not plan.is_input_same():
                was_begun = False  # its blocks may be of either version
                raise InputError(f"The input of {output.path} changed meanwhile. Run it again.")
            staging.require_unchanged(replaced)
            if plan.kind:
                seal(written / name, plan.facts)
        except BaseException as error:
            is_mistake = isinstance(error, InputError) and not isinstance(error, ReadError)
            if not staging.resumes or (is_mistake and not was_begun and not scratch.names(RECORDS)):
                staging.discard(folder)
            raise
        staging.finish(written)


def model_job(output: Output, kind: Kind, **facts: object) -> AbstractContextManager[Job]:
    return run_job(output, Plan(kind, facts_of(**facts)))


@contextmanager
def staged(path: PathLike, kind: Kind | None, overwrite: bool) -> Iterator[Location]:
    """Where to write a store of this kind, or a file, in one go."""
    with run_job(Output.at(path, overwrite), Plan(kind)) as job:
        yield job.target
