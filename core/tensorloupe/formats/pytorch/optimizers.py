"""Notes that say which parameter each tensor of an optimizer's state belongs to.

An optimizer numbers its parameters. Unless it kept their names, each of its groups is taken to
follow the order of a model in the same file, and a parameter is named only if every way of fitting
the shapes to that order, in every such model, gives the same name.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from tensorloupe.formats.common.contents import Contents, joined
from tensorloupe.formats.pickled.records import DICT, Record, is_record
from tensorloupe.formats.pickled.tree import Browsed, Container, is_module
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.regions import Shape

_Model: TypeAlias = list[tuple[str, Shape]]
_Resolve: TypeAlias = Callable[[object], Any]

_SHAPED_LIKE_THE_PARAMETER = (
    *("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum", "ax", "prev", "variance"),
    *("state1", "z"),
)
_BUFFERS = ("running_mean", "running_var", "inv_freq")
_STEPS = 10_000_000
"""Of fitting, for one file. Past them its optimizers go without notes."""


class _Parameter(NamedTuple):
    step: str
    """Its part of the names under `state`."""
    shape: Shape | None
    slots: list[str]
    name: str | None


def label(contents: Contents, browsed: Browsed) -> None:
    optimizers = [c for c in browsed.containers if _is_optimizer(c.record)]
    if not optimizers:
        return
    names = list(contents.entries)
    inside = {at for optimizer in optimizers for at in optimizer.entries}
    others = [c for c in browsed.containers if not {c.entries[0], c.entries[-1]} <= inside]
    models = list(_models(contents, names, others, browsed.resolve))
    listed = {
        contents.entries[n].array: n for at, n in reversed([*enumerate(names)]) if at not in inside
    }
    steps = 0
    for optimizer in optimizers:
        groups = _groups(optimizer.record, listed, browsed.resolve)
        unnamed = any(parameter.name is None for group in groups for parameter in group)
        steps += unnamed * len(groups) * sum(map(len, models))
        fits = [_fit(groups, model) for model in models] if unnamed and steps <= _STEPS else []
        fitting = [fit for fit in fits if fit is not None]
        for parameter in (parameter for group in groups for parameter in group):
            options = {fit.get(parameter.step) for fit in fitting}
            name = parameter.name or (options.pop() if len(options) == 1 else None)
            for slot in parameter.slots if name else ():
                key = joined(optimizer.name, f"state.{parameter.step}.{slot}")
                if key in contents.entries:
                    entry = contents.entries[key]
                    contents.entries[key] = replace(
                        entry, note=f"state of {name}", state_of=name or ""
                    )


def names_in_order(
    shapes: Mapping[int, Shape],
    firsts: Sequence[int],
    model: Sequence[tuple[str, LazyArray, Shape]],
) -> dict[int, str]:
    """For an optimizer in another file: `shapes` by number, and each group's first number."""
    groups = [
        [_Parameter(str(n), shapes[n], ["any"], None) for n in group]
        for _, group in groupby(sorted(shapes), lambda number: bisect_right(firsts, number))
    ]
    fit = _fit(groups, _trainable(model)) if len(groups) * len(model) <= _STEPS else None
    return {int(number): name for number, name in (fit or {}).items()}


def _is_optimizer(record: Record) -> bool:
    return record.name == DICT and {"state", "param_groups"} <= record.named().keys()


def _groups(
    optimizer: Record, listed: dict[LazyArray, str], resolve: _Resolve
) -> list[list[_Parameter]]:
    fields = optimizer.named()
    state, given = resolve(fields["state"]), fields["param_groups"]
    if not is_record(state, DICT) or not isinstance(given, list):
        return []
    # A pickled optimizer, unlike its state_dict, is keyed by the parameters themselves.
    states = {
        key: (str(key if type(key) is int else position), resolve(slots))
        for position, (key, slots) in enumerate((resolve(k), v) for k, v in state.pairs)
        if _is_key(key)
    }
    groups, seen = [], set()
    for group in map(resolve, given):
        options = group.named() if is_record(group, DICT) else {}
        keys, names = options.get("params"), options.get("param_names")
        if not isinstance(keys, list) or not all(_is_key(resolve(key)) for key in keys):
            return []
        if id(keys) in seen:
            return []
        seen.add(id(keys))
        if not isinstance(names, list) or len(names) != len(keys):
            names = [listed.get(resolve(key)) for key in keys]
        groups.append(
            [
                _parameter(*states.get(resolve(key), ("", None)), name, resolve)
                for key, name in zip(keys, names, strict=True)
            ]
        )
    return groups


def _is_key(key: object) -> bool:
    return isinstance(key, LazyArray) or (type(key) is int and 0 <= key < 2**64)


def _parameter(step: str, state: Any, name: object, resolve: _Resolve) -> _Parameter:
    slots = state.named() if is_record(state, DICT) else {}
    shaped = (resolve(slots.get(slot)) for slot in _SHAPED_LIKE_THE_PARAMETER)
    shape = next((array.shape for array in shaped if isinstance(array, LazyArray)), None)
    return _Parameter(step, shape, list(slots), name if isinstance(name, str) else None)


def _models(
    contents: Contents, names: list[str], containers: list[Container], resolve: _Resolve
) -> Iterator[_Model]:
    """The state dicts and whole modules of a file, with the tensors that could be parameters."""
    module = range(0)
    for name, record, entries in reversed(containers):
        if entries[0] in module:
            continue
        if is_module(record.state):
            module = entries
            skip = len(name) + bool(name)
            tensors = [(names[at][skip:], contents.entries[names[at]].array) for at in entries]
        else:
            tensors = [(key, resolve(value)) for key, value in record.named().items()]
        arrays = ((key, each, each.shape) for key, each in tensors if isinstance(each, LazyArray))
        if model := _trainable(arrays):
            yield model


def _trainable(tensors: Iterable[tuple[str, LazyArray, Shape]]) -> _Model:
    distinct: dict[object, tuple[str, Shape]] = {}
    for key, array, shape in tensors:
        if array.dtype.kind not in "biuOSU" and key.rpartition(".")[2] not in _BUFFERS:
            distinct.setdefault(_identity(array), (key, shape))
    return list(distinct.values())


def _identity(array: LazyArray) -> object:
    """Equal for tied weights, which an optimizer has once, under the first name."""
    if isinstance(array, Strided):
        return (array.store, array.offset, array.shape, array.strides)
    return array


def _fit(groups: list[list[_Parameter]], model: _Model) -> dict[str, str] | None:
    """The names that are certain if this is the optimizer's model, or None if it cannot be."""
    if sum(map(len, groups)) > len(model):
        return None
    certain: dict[str, str] = {}
    for group in groups:
        earliest, latest = _earliest(group, model), _earliest(group[::-1], model[::-1])
        if len(earliest) < len(group):
            return None
        for parameter, first, last in zip(group, earliest, reversed(latest), strict=True):
            if first == last and parameter.slots:
                certain[parameter.step] = first
    return certain if len(set(certain.values())) == len(certain) else None


def _earliest(group: Sequence[_Parameter], model: _Model) -> list[str]:
    found: list[str] = []
    for name, shape in model:
        if len(found) < len(group) and group[len(found)].shape in (None, shape):
            found.append(name)
    return found
