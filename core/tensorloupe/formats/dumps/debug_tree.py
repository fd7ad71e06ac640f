"""transformers' model debugger: a tree of calls in JSON, and a file for each tensor."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, joined
from tensorloupe.formats.common.documents import read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.dumps.values import tensors_in
from tensorloupe.formats.trace.names import place_of
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Ambiguous, Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.calls import Call, Pass, Port, Trace
from tensorloupe.tensor.text import listed

_HOW = "model_addition_debugger_context(model, use_repr=False, do_prune_layers=False)"
_FIGURES = ("shape", "dtype", "mean", "std", "min", "max")
_BLOCK = re.compile(r"(.*)\.([0-9]{1,9})")
_SAMPLE = 1024


def read_folder(folder: Folder, trees: list[str]) -> Contents:
    full = [tree for tree in trees if "FULL_TENSORS" in tree] or trees[:1]
    if len(full) > 1:
        told = f"{folder.name} holds the runs of {len(full):,} models; choose one of them: "
        raise Ambiguous(f"{told}{listed(full)}.", full)
    return read(folder.open(full[0]), folder)


def read(storage: Storage, folder: Folder) -> Contents:
    if storage.name.endswith("_SUMMARY.json"):
        raise Error(
            f"{storage.name} is a summary, and holds no values. Open the _FULL_TENSORS.json of a "
            f"run under {_HOW}."
        )
    tree = _Tree(storage.name, folder)
    tree.add(read_json(storage), None, 0)
    calls, contents = tree.calls(), tree.contents
    contents.refuse_if_all_is_lost()
    if not contents.entries:
        raise Error(
            f"{storage.name} holds only a few values of each tensor, as text. Run under {_HOW}."
        )
    contents.sum_up_damage()
    cut_short = "the debugger pruned its middle layers" if tree.is_pruned else ""
    if cut_short:
        contents.inform("left_out", f"{storage.name} lacks the middle layers. Run under {_HOW}.")
    passes = (Pass(0, "forward", calls),)
    contents.trace = Trace(passes, runtime="transformers' model debugger", cut_short=cut_short)
    return contents


class _Tree:
    def __init__(self, source: str, folder: Folder) -> None:
        self.contents = Contents(source, "transformers debug tree")
        self.is_pruned = False
        self._folder = folder
        self._nodes: list[tuple[dict[str, Any], int | None]] = []
        self._events: list[tuple[int, str]] = []
        self._alike: dict[tuple[str, ...], str] = {}

    def add(self, node: object, parent: int | None, depth: int) -> None:
        source = self.contents.source
        limits.check(source, depth, limits.NESTING, "levels of nesting")
        children = node.get("children") or [] if isinstance(node, dict) else None
        if not (isinstance(node, dict) and isinstance(children, list) and "module_path" in node):
            raise Error(f"{source} is damaged: it is not a tree of modules.")
        place = len(self._nodes)
        self._nodes.append((node, parent))
        self._events.append((place, "inputs"))
        for child in children:
            self.add(child, place, depth + 1)
        self._events.append((place, "outputs"))

    def calls(self) -> tuple[Call, ...]:
        modules = [str(node["module_path"]).partition(".")[2] for node, _ in self._nodes]
        to_come = Counter(modules)
        ports: dict[tuple[int, str], tuple[Port, ...]] = {}
        for place, side in self._events:
            module, node = modules[place], self._nodes[place][0]
            # A module's next call wrote over the files of this one.
            found = _tensors(node.get(side), "", 0) if to_come[module] == 1 else ()
            made = (self._port(module, side, slot, told) for slot, told in found)
            ports[place, side] = tuple(filter(None, made))
            to_come[module] -= side == "outputs"
        calls = [
            Call(module, "Module", parent, ports[at, "inputs"], ports[at, "outputs"])
            for at, (module, (_, parent)) in enumerate(zip(modules, self._nodes, strict=True))
        ]
        before: dict[int | None, int] = {}
        for place, call in enumerate(calls):
            if (at := before.get(call.parent)) is not None:
                calls[at] = self._with_output(calls[at], call)
            before[call.parent] = place
        return tuple(calls)

    def _with_output(self, call: Call, following: Call) -> Call:
        """Only leaves keep their outputs. That of a numbered block is what the next call takes."""
        block, later = _BLOCK.fullmatch(call.module), _BLOCK.fullmatch(following.module)
        if block and later and block[1] == later[1] and int(later[2]) != int(block[2]) + 1:
            self.is_pruned = True
        elif block and call.inputs and following.inputs and not call.outputs:
            given, taken = call.inputs[0].tensor, following.inputs[0].tensor
            shapes = {self.contents.entries[name].array.shape for name in (given, taken)}
            if given != taken and len(shapes) == 1:
                return replace(call, outputs=(Port("0", taken),))
        return call

    def _port(self, module: str, side: str, slot: str, told: dict[str, Any]) -> Port | None:
        """A tensor that is handed on is saved again, and keeps here the name that it had."""
        file = told["value"].removeprefix("./")
        entry = next(iter(tensors_in(self._folder, file, self.contents).values()), None)
        if entry is None:
            return None
        figures = tuple(str(told.get(key)) for key in _FIGURES)
        name = self._alike.get(figures) if side == "inputs" else None
        if name is None or not _is_same(self.contents.entries[name].array, entry.array):
            name = f"{place_of(0, 'forward', module)}/{side.removesuffix('s')}.{slot}"
            self.contents.add_entry(name, entry)
            self._alike[figures] = name
        return Port(slot, name)


def _tensors(value: object, slot: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, dict) and "dtype" in value and "shape" in value:
        if isinstance(value.get("value"), str):
            yield slot or "0", value
    elif isinstance(value, dict | list) and depth < limits.NESTING:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = "" if not depth and key in ("args", "kwargs") else joined(slot, str(key))
            yield from _tensors(item, inner, depth + 1)


def _is_same(one: LazyArray, other: LazyArray) -> bool:
    """Of two whose statistics agree: by their first and last values."""
    if one.shape != other.shape or any(isinstance(each, Unreadable) for each in (one, other)):
        return False
    ends = (0, min(one.size, _SAMPLE)), (max(one.size - _SAMPLE, 0), one.size)
    return all(one.run(*end).tobytes() == other.run(*end).tobytes() for end in ends)
