"""Parcels: pieces of folds, described so that a worker can read and measure them by itself.

What is pickled here is this library's own objects, never bytes from a checkpoint.
"""

import io
import os
import pickle
from contextlib import closing, suppress
from functools import partial
from hashlib import sha256
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensorloupe.engine import closures
from tensorloupe.engine.job import Job
from tensorloupe.engine.tasks import Span, outcomes_of
from tensorloupe.storage.base import BytesStorage, SourceFile
from tensorloupe.storage.checked import Checked, Receipt
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import ClusterFailed, Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray

_SAMPLES = 4
_SAMPLE_BYTES = 1024

_samples: "WeakKeyDictionary[FileStorage, bytes]" = WeakKeyDictionary()


class Parcel(NamedTuple):
    pieces: list[Span]
    files: list[SourceFile]
    checked: list[Checked]
    payload: bytes


class Answer(NamedTuple):
    """For one piece."""

    part: Any
    receipts: dict[int, list[Receipt]]
    """By the storage's place in `Parcel.checked`."""


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reachable: type[SourceFile]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._reachable = reachable
        self.files: list[SourceFile] = []
        self.checked: list[Checked] = []

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, SourceFile):
            if not isinstance(obj, self._reachable):
                raise _Bound
            self.files.append(obj)
        elif isinstance(obj, Checked):
            self.checked.append(obj)
        elif isinstance(obj, BytesStorage) or (isinstance(obj, LazyArray) and not obj.portable):
            raise _Bound
        elif isinstance(obj, np.dtype) and obj.isbuiltin:
            return np.dtype, (obj.type,)  # numpy's pickle would give a copy, which is not builtin.
        elif isinstance(obj, FunctionType) and closures.is_nested(obj):
            return closures.reduced(obj)
        return NotImplemented


class _Bound(Exception):
    """The values are in this process, and not in any storage that a worker could read."""


class Work(NamedTuple):
    files: list[SourceFile]
    checked: list[Checked]
    payload: bytes


def pickled(*work: object, reachable: type[SourceFile] = SourceFile) -> Work | None:
    """None, with nothing read, if some of it is in memory or in a file of another kind."""
    payload = io.BytesIO()
    packer = _Packer(payload, reachable)
    try:
        packer.dump(work)
    except _Bound:
        return None
    packer.dump(packer.checked)  # By the same memo, so that these are the ones inside the work.
    # A remote file's version is checked by each request.
    files = [(file, _kept_sample(file)) for file in packer.files if isinstance(file, FileStorage)]
    return Work(packer.files, packer.checked, pickle.dumps((files, payload.getvalue())))


def pack(pieces: list[Span], reachable: type[SourceFile] = SourceFile) -> Parcel | None:
    work = pickled(pieces, reachable=reachable)
    return work and Parcel(pieces, *work)


def unpacked(payload: bytes) -> tuple[Any, list[Any]]:
    """The work, and the storages in it that report what is read."""
    files, work = pickle.loads(payload)
    for file, sample in files:  # First, since unpickling an array may open its file.
        _check(file, sample)
    unpacker = pickle.Unpickler(io.BytesIO(work))
    return unpacker.load(), unpacker.load()


def measure(payload: bytes) -> bytes:
    """On a cluster's worker: the pickled `Answer` for each piece.

    The message of a `ClusterFailed` continues a sentence whose subject is the worker.
    """
    return pickle.dumps(answers_to(payload, Job()), pickle.HIGHEST_PROTOCOL)


def answers_to(payload: bytes, job: Job) -> list[Answer]:
    (pieces,), delegates = unpacked(payload)
    receipts: dict[int, list[Receipt]] = {}

    def note(number: int, new: list[Receipt]) -> None:
        receipts.setdefault(number, []).extend(new)

    for number, delegate in enumerate(delegates):
        delegate.report = partial(note, number)
    answers = []
    for _, part in outcomes_of(pieces, job):
        answers.append(Answer(part, receipts))
        receipts = {}
    return answers


def accounted(piece: Span, answer: Answer, parcel: Parcel) -> object:
    """The piece's result, once what was read for it counts towards the checksums here."""
    try:
        for number, receipts in answer.receipts.items():
            piece.checked.add(storage := parcel.checked[number])
            storage.take(receipts)
    except SourceChanged:
        raise
    except Error as error:
        return error.with_traceback(None)
    return answer.part


def _check(file: FileStorage, sample: bytes) -> None:
    if not os.access(file.path, os.R_OK):
        raise ClusterFailed(
            f"cannot see {file.path}. Every worker needs the storage under the same path."
        )
    with closing(file), suppress(SourceChanged):
        if _sample(file) == sample:
            return
    raise ClusterFailed(f"sees another file at {file.path}: its size, time stamp or bytes differ.")


def _kept_sample(file: FileStorage) -> bytes:
    if file not in _samples:
        _samples[file] = _sample(file)
    return _samples[file]


def _sample(file: FileStorage) -> bytes:
    """Some images and archives give every file one time stamp, and models share their size."""
    length = min(_SAMPLE_BYTES, file.size)
    starts = ((file.size - length) * at // (_SAMPLES - 1) for at in range(_SAMPLES))
    return sha256(b"".join(file.read(start, length) for start in starts)).digest()
