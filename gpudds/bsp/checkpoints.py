"""Checkpoints: a file for each peer and save. docs/supersteps.md gives the format.

A peer deletes its older file only once every peer has written the newer, so some save is always whole.
"""

import hashlib
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import cloudpickle

from gpudds.bsp.errors import CheckpointError
from gpudds.bsp.fingerprints import class_name
from gpudds.bsp.link import Link
from gpudds.bsp.packing import Parcel, staged, wrap
from gpudds_kernels.arrays import Array, is_cuda

FORMAT = "gpudds checkpoint"
VERSION = 1

_NAME = re.compile(r"peer-(\d+)-superstep-(\d+)\.ckpt")
_DIGEST_BYTES = 32
_CHUNK_BYTES = 1 << 20
_START_AFRESH = "Remove the directory, or name another, to start afresh"


@dataclass(frozen=True)
class Checkpoint:
    """Where a run saves. A `key` stands for the program, whose code may then change between runs."""

    directory: str | os.PathLike[str]
    key: str | None = None


class Identity(NamedTuple):
    """What must be the same for a run to resume."""

    program: str
    code: dict[str, str]
    inputs: dict[str, str]


class _HashingWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.hash = file, hashlib.sha256()

    def write(self, data: Any) -> None:
        data = data.raw() if hasattr(data, "raw") else data
        self.hash.update(data)
        self._file.write(data)


def _flush_directory(directory: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write(path: Path, header: dict[str, Any], contents: Any) -> None:
    descriptor, temporary = tempfile.mkstemp(".tmp", f".{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            writer = _HashingWriter(file)
            writer.write(json.dumps(header).encode() + b"\n")
            cloudpickle.dump(contents, writer, protocol=5)
            file.write(writer.hash.digest())
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    _flush_directory(path.parent)


def _is_intact(file: IO[bytes]) -> bool:
    digest, left = hashlib.sha256(), os.fstat(file.fileno()).st_size - _DIGEST_BYTES
    file.seek(0)
    while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
        digest.update(chunk)
        left -= len(chunk)
    return file.read() == digest.digest()


def _read_header(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            header = json.loads(file.readline(_CHUNK_BYTES))
        except ValueError:
            header = None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise CheckpointError(f"{path} is damaged, or is not a gpudds checkpoint. {_START_AFRESH}")
        if header.get("version") != VERSION:
            raise CheckpointError(
                f"{path} has format version {header.get('version')}, and this gpudds reads version {VERSION}"
            )
        if not _is_intact(file):
            raise CheckpointError(f"{path} is damaged: its checksum is wrong. {_START_AFRESH}")
    return header


def _first_change(saved: dict[str, str], now: dict[str, str]) -> str | None:
    return next((what for what in now | saved if saved.get(what) != now.get(what)), None)


def _on_host(array: Array) -> Any:
    return staged(array) if is_cuda(array) else array.copy("K")


class SavedClass(NamedTuple):
    """A class by its name, so that restored objects are instances of the resuming script's own class."""

    name: str
    pickled: bytes
    """A copy, for a run that has no class of that name."""


class Store:
    """One peer's files. Peers need not share a file system, if each finds its own files again."""

    def __init__(self, link: Link, directory: str, identity: Identity, classes: dict[str, type]) -> None:
        self._link, self._directory, self._identity = link, Path(directory), identity
        self._classes = classes
        self._committed: int | None = None
        self._attempt = ""

    def _path(self, superstep: int) -> Path:
        return self._directory / f"peer-{self._link.rank}-superstep-{superstep}.ckpt"

    @contextmanager
    def _using_files(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(f"the checkpoint in {self._directory} cannot be used: {error}") from error

    def _check_belongs(self, header: dict[str, Any]) -> None:
        identity, size = self._identity, self._link.size
        if header["peers"] != size:
            problem = f"was saved by {header['peers']} peers, and this run has {size}"
        elif header["program"] != identity.program:
            problem = f"belongs to another program, {header['program']!r}, not to {identity.program!r}"
        elif changed := _first_change(header["code"], identity.code):
            problem = f"belongs to another program: there is a change in {changed}"
        elif changed := _first_change(header["inputs"], identity.inputs):
            problem = f"was saved with other input: there is a change in {changed}"
        else:
            return
        raise CheckpointError(f"the checkpoint in {self._directory} {problem}. {_START_AFRESH}")

    def _own_saves(self) -> dict[int, tuple[str, int | None]]:
        """For each superstep saved, the attempt that wrote it and the save before it."""
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        saves = {}
        for path in self._directory.iterdir():
            # The remainder gives an owner to the files of a run with more peers, who will refuse them.
            if (match := _NAME.fullmatch(path.name)) and int(match[1]) % self._link.size == self._link.rank:
                header = _read_header(path)
                self._check_belongs(header)
                if header["rank"] != self._link.rank or path != self._path(header["superstep"]):
                    raise CheckpointError(f"{path} has been renamed. {_START_AFRESH}")
                saves[header["superstep"]] = header["attempt"], header["previous"]
        return saves

    def _last_whole_save(self, everyone: list[dict[int, tuple[str, int | None]]]) -> int | None:
        whole = [step for step, save in everyone[0].items() if all(own.get(step) == save for own in everyone)]
        last = max(whole, default=0)
        # Each file names a save that was whole when it was written. If that one is not now, files were lost.
        known = max((previous or 0 for own in everyone for _, previous in own.values()), default=0)
        if known > last:
            raise CheckpointError(
                f"the checkpoint in {self._directory} is incomplete: some peers' files are missing or come "
                f"from another run. Each peer must find the files that it wrote. {_START_AFRESH}"
            )
        return last or None

    def resume(self) -> tuple[Any, Any] | None:
        """Agree on the last save that every peer wrote, and return this peer's state and surroundings."""
        link = self._link
        with self._using_files():
            own = self._own_saves()
            shared = link.share("the search for a checkpoint", (own, secrets.token_hex(16)))
            self._attempt = shared[0][1]
            self._committed = self._last_whole_save([saves for saves, _ in shared])
            for superstep in own.keys() - {self._committed}:
                self._path(superstep).unlink()
            for leftover in self._directory.glob(f".peer-{link.rank}-superstep-*.ckpt.*.tmp"):
                leftover.unlink()
            if self._committed is None:
                return None
            with self._path(self._committed).open("rb") as file:
                file.readline()
                state, surroundings = cloudpickle.load(file)
        link.superstep = self._committed
        return self._opened(state), self._opened(surroundings)

    def _with_named_classes(self, parcel: Parcel) -> Parcel:
        attachments = [
            SavedClass(class_name(each), cloudpickle.dumps(each))
            if isinstance(each, type) and self._classes.get(class_name(each)) is each
            else each
            for each in parcel.attachments
        ]
        return Parcel(parcel.pickled, attachments)

    def _opened(self, parcel: Parcel) -> Any:
        for number, each in enumerate(parcel.attachments):
            if isinstance(each, SavedClass):
                known = each.name in self._classes
                parcel.attachments[number] = (
                    self._classes[each.name] if known else cloudpickle.loads(each.pickled)
                )
        return parcel.open()

    def capture(self, state: Any) -> Parcel:
        return wrap(state, "the state to save", _on_host)

    def commit(self, state: Parcel, surroundings: Any) -> None:
        """Save what the next superstep starts from. It returns once every peer has."""
        link = self._link
        superstep = link.superstep + 1
        header = {
            "format": FORMAT,
            "version": VERSION,
            "rank": link.rank,
            "peers": link.size,
            "superstep": superstep,
            "previous": self._committed,
            "attempt": self._attempt,
            **self._identity._asdict(),
        }
        parcels = state, wrap(surroundings, "a message", staged)
        with self._using_files():
            _write(self._path(superstep), header, tuple(map(self._with_named_classes, parcels)))
            link.share("the commit of a checkpoint")
            previous, self._committed = self._committed, superstep
            if previous is not None:
                self._path(previous).unlink(missing_ok=True)
