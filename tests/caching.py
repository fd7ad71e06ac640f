"""A cache of results for one test, and a count of the bytes that are read from files."""

import json
import os
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.sources import opened
from tensorloupe.engine.cache import origins
from tensorloupe.storage.files import FileStorage


class Cache:
    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch, self._reads = folder, monkeypatch, []
        monkeypatch.setenv("TENSORLOUPE_CACHE", str(folder))
        fill = FileStorage.fill

        def counted(storage, offsets, length, into):
            self._reads.append(length * len(offsets))
            fill(storage, offsets, length, into)

        monkeypatch.setattr(FileStorage, "fill", counted)
        monkeypatch.setattr(FileStorage, "is_file", False)  # Else kernels would read uncounted.

    @property
    def file(self):
        (file,) = self.folder.glob("*.sqlite")
        return file

    def reading(self, work, *arguments, **options):
        """The work's result, and the bytes that it read."""
        self._reads.clear()
        return work(*arguments, **options), sum(self._reads)

    def beyond_headers(self, work, *sources, **options):
        """The work's result, and the bytes that it read besides those that opening reads."""
        headers = sum(self.reading(_open, source)[1] for source in sources)
        result, count = self.reading(work, *sources, **options)
        return result, count - headers

    def without(self, work, *arguments, **options):
        with self._monkeypatch.context() as patch:
            patch.setenv("TENSORLOUPE_CACHE", "off")
            return work(*arguments, **options)


def _open(source):
    with opened(source):
        pass


def aged(path):
    """Once the file system's clock has moved on, so that what was just written may be cached."""
    coarse = Path(path).stat().st_ctime_ns % 10**9 == 0
    time.sleep(2 * coarse + 1.1 * origins.TICK_NS / 1e9)
    return path


def saved(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: np.asarray(values, order="C") for name, values in tensors.items()}, path)
    return aged(path)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def overwrite(path, old, new):
    """In place, with the size and the time of modification as they were."""
    status, at = path.stat(), path.read_bytes().index(old)
    with path.open("r+b") as file:
        file.seek(at)
        file.write(new)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return aged(path)


def scanned(source, **options):
    """As text, in which 1 is not 1.0 and 0.0 is not −0.0."""
    return json.dumps(tensorloupe.scan(source, **options).to_dict())


def compared(a, b, **options):
    return json.dumps(tensorloupe.compare(a, b, **options).to_dict())
