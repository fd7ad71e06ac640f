"""From a pickle's nested objects to named tensors and flat metadata."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, Visits, joined
from tensorloupe.formats.common.documents import shortened
from tensorloupe.formats.common.ndarrays import note_for
from tensorloupe.formats.pickled.meanings import PYTHON, Meaning, Resolver
from tensorloupe.formats.pickled.numpy_values import NUMPY
from tensorloupe.formats.pickled.records import DICT, ITSELF, Global, Record, is_record
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import UNKNOWN
from tensorloupe.tensor.snapshot import Entry, Plain

_Children: TypeAlias = Iterator[tuple[object, object]]

_NOT_PLAIN = (LazyArray, Record, list, tuple)
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_SHOWN_ARGUMENTS = 8


class Container(NamedTuple):
    """A dict or an object, and the positions of the entries that were listed from it."""

    name: str
    record: Record
    entries: range


class Browsed(NamedTuple):
    containers: list[Container]
    """Those that hold tensors, each after the ones inside it."""
    resolve: Callable[[object], Any]


def browse(
    root: object,
    contents: Contents,
    meanings: Mapping[str, Meaning] | None = None,
    *,
    prefix: str = "",
    lone_name: str,
) -> Browsed:
    """Add what a pickle holds to `contents`. A tensor in no container is named `lone_name`."""
    resolve = Resolver(contents.source, {**PYTHON, **NUMPY, **(meanings or {})})
    walk = _Walk(contents, resolve, lone_name)
    walk.visit(prefix, root)
    # An optimizer's state is keyed by parameters, which as a rule have been listed elsewhere.
    for name, key in walk.odd_keys:
        if id(walk.resolve(key)) not in walk.visits.seen:
            walk.visit(name, key)
    if walk.broken:
        first, *_ = walk.broken.values()
        if all(isinstance(entry.array, Unreadable) for entry in contents.entries.values()):
            raise Error(first.reason)
        contents.damage.append(first.reason)
    return Browsed(walk.containers, walk.resolve)


class _Walk:
    def __init__(self, contents: Contents, resolve: Resolver, lone_name: str) -> None:
        self.contents = contents
        self.resolver = resolve
        self.lone_name = lone_name
        self.visits = Visits(contents)
        self.odd_keys: list[tuple[str, object]] = []
        self.containers: list[Container] = []
        self.broken: dict[Record, Unreadable] = {}

    def resolve(self, value: object) -> Any:
        """A record's meaning. One that makes no sense is listed as such, and hides no other."""
        if not isinstance(value, Record):
            return value
        if value not in self.broken:
            try:
                return self.resolver(value)
            except limits.FATAL:
                raise
            except Error as error:
                self.broken[value] = Unreadable(UNKNOWN, (), str(error))
        return self.broken[value]

    def visit(self, name: str, value: Any) -> None:
        value = self.resolve(value)
        if isinstance(value, LazyArray):
            self.visits.seen.add(id(value))
            note = "" if isinstance(value, Unreadable) else note_for(value.dtype)
            note, share = self.resolver.notes.get(value, note), self.resolver.shares.get(value)
            entry = Entry(value, self.contents.source, note, is_share=bool(share), share=share)
            self.contents.add_entry(name or self.lone_name, entry)
        elif not isinstance(value, Record | list | tuple):
            self.contents.describe(name or "value", _plain(value))
        elif self.visits.enter(id(value), _size(value)):
            if isinstance(value, Record):
                self._visit_record(name, value)
            elif (items := self._plain_items(value)) is not None:
                self.contents.describe(name or "value", shortened(items))
            else:
                self._visit_children(name, enumerate(value))
            self.visits.leave(id(value))

    def _visit_record(self, name: str, record: Record) -> None:
        bare = record.state is None and not record.pairs and not record.items
        arguments = self._plain_items(record.args)
        if bare and arguments is not None and record.name != DICT:
            shown = ", ".join(_brief(item) for item in arguments[:_SHOWN_ARGUMENTS])
            more = ", …" if len(arguments) > _SHOWN_ARGUMENTS else ""
            self.contents.describe(name or "value", f"{record.name}({shown}{more})")
        else:
            start = len(self.contents.entries)
            self._visit_children(name, _children(record))
            if listed := range(start, len(self.contents.entries)):
                self.containers.append(Container(name, record, listed))

    def _visit_children(self, name: str, children: _Children) -> None:
        for position, (key, child) in enumerate(children):
            if key is ITSELF:
                self.visit(name, child)
                continue
            step = key if isinstance(key, str) else self._spelled(key)
            if step is None:
                step = str(position)
                self.odd_keys.append((joined(name, f"{step}.key"), key))
            self.visit(joined(name, step), child)

    def _spelled(self, key: object) -> str | None:
        key = self.resolve(key)
        if isinstance(key, bytes):
            return key.decode(errors="backslashreplace")
        parts = key if isinstance(key, tuple) else (key,)
        items = self._plain_items(parts) if len(parts) <= _SHOWN_ARGUMENTS else None
        return None if items is None else ".".join(map(str, items))

    def _plain_items(self, values: list[object] | tuple[object, ...]) -> list[Plain] | None:
        items = []
        for value in map(self.resolve, values):
            if isinstance(value, _NOT_PLAIN):
                return None
            items.append(_plain(value))
        return items


def _children(record: Record) -> _Children:
    yield from record.pairs
    yield from enumerate((*record.args, *record.items))
    state = record.state
    # An object with slots has two dicts of attributes.
    slotted = isinstance(state, tuple) and len(state) == 2 and is_record(state[1], DICT)
    for part in state if slotted else (state,):
        if is_module(part):
            yield from _module_children(part)
        elif part is not None:
            yield ITSELF, part


def is_module(attributes: Any) -> bool:
    return is_record(attributes, DICT) and "_modules" in attributes.named()


def _module_children(attributes: Record) -> _Children:
    """The attributes of a torch module, so that its tensors are named as in its state_dict."""
    for key, value in attributes.pairs:
        if key in _MODULE_PARTS:
            yield ITSELF, value
        elif not isinstance(key, str) or not (key == "training" or _is_machinery(key)):
            yield key, value


def _is_machinery(key: str) -> bool:
    return key == "_non_persistent_buffers_set" or (key.startswith("_") and "_hook" in key)


def _size(container: Record | list[object] | tuple[object, ...]) -> int:
    if not isinstance(container, Record):
        return len(container)
    state = len(container.state.pairs) if isinstance(container.state, Record) else 1
    return len(container.args) + len(container.items) + len(container.pairs) + state


def _plain(value: object) -> Plain:
    if isinstance(value, int) and value.bit_length() > 1024:
        return f"an integer of {value.bit_length():,} bits"  # Python refuses to print a vast one.
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes | Storage):
        size = len(value) if isinstance(value, bytes) else value.size
        return repr(value) if size <= 64 else f"{size:,} bytes"
    return value.name if isinstance(value, Global | np.dtype) else type(value).__name__


def _brief(item: Plain) -> str:
    return repr(f"{item[:200]}…" if isinstance(item, str) and len(item) > 200 else item)
