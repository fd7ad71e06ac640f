"""The calls of a trace, as JSON in a safetensors file's metadata."""

import json
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.system.errors import Error
from tensorloupe.tensor.calls import Call, Pass, Port, Sketch, Trace
from tensorloupe.tensor.snapshot import Entry

FORMAT = 1
FORMAT_KEY = "tensorloupe.trace.format"
CALLS_KEY = "tensorloupe.trace.calls"

_T = TypeVar("_T")


def metadata_of(trace: Trace) -> dict[str, str]:
    manifest = {
        "model": trace.model,
        "runtime": trace.runtime,
        "cut_short": trace.cut_short,
        "tokens": {str(token): text for token, text in trace.tokens.items()},
        "weights": {name: list(map(_sketch_fields, own)) for name, own in trace.weights.items()},
        "passes": [
            {"number": each.number, "phase": each.phase, "calls": list(map(fields_of, each.calls))}
            for each in trace.passes
        ],
    }
    return {FORMAT_KEY: str(FORMAT), CALLS_KEY: json.dumps(manifest, separators=(",", ":"))}


def fields_of(call: Call) -> dict[str, object]:
    optional = {
        "inputs": call.inputs,
        "outputs": call.outputs,
        "precision": call.precision,
        "gradients": list(map(_sketch_fields, call.gradients)),
        "interrupted": not call.ended,
    }
    given = {key: value for key, value in optional.items() if value}
    return {"module": call.module, "kind": call.kind, "parent": call.parent, **given}


def _sketch_fields(sketch: Sketch) -> dict[str, object]:
    if sketch.norm is None or math.isfinite(sketch.norm):
        return sketch._asdict()
    return sketch._asdict() | {"norm": str(sketch.norm)}  # JSON has no such numbers.


def take(metadata: dict[str, Any], contents: Contents) -> None:
    """If `metadata` is a trace's, move its calls to `contents`, which lists the tensors by now."""
    if FORMAT_KEY not in metadata:
        return
    version, text = str(metadata.pop(FORMAT_KEY)), metadata.pop(CALLS_KEY, None)
    if (
        version != str(FORMAT)
        and version.isdecimal()
        and len(version) < 9
        and int(version) > FORMAT
    ):
        raise Error(
            f"{contents.source} is a trace in format {version}, and this tensorloupe reads format "
            f"{FORMAT}. Upgrade it to open the trace."
        )
    contents.format = "trace"
    try:
        if version != str(FORMAT):
            raise ValueError("its format is not known")
        trace = _Parser(contents.source, contents.entries).trace(json.loads(_a(str, text, "calls")))
    except (ValueError, OverflowError, RecursionError) as error:
        cause = "it is not JSON" if isinstance(error, json.JSONDecodeError) else error
        contents.damage.append(f"The list of calls in {contents.source} is damaged: {cause}.")
        return
    contents.trace = trace
    about = {"model": trace.model, "runtime": trace.runtime, "cut short": trace.cut_short}
    metadata.update({key: value for key, value in about.items() if value})


def _a(kind: type[_T], value: object, what: str) -> _T:
    if type(value) is not kind:
        raise ValueError(f"{what!r} is missing or of the wrong type")
    return value


def _get(kind: type[_T], fields: object, key: str, default: _T | None = None) -> _T:
    return _a(kind, fields.get(key, default) if isinstance(fields, dict) else None, key)


def _share(fields: dict[str, Any], key: str) -> float:
    value = fields.get(key, 0.0)
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"{key!r} is not a number from 0 up")
    return float(value)


class _Parser:
    """Raises `ValueError`, with a clause, for whatever code that walks a trace could trip over."""

    def __init__(self, source: str, entries: Mapping[str, Entry]) -> None:
        self._source, self._entries = source, entries

    def trace(self, fields: object) -> Trace:
        passes = _get(list, fields, "passes")
        count = sum(len(_get(list, each, "calls")) for each in passes)
        limits.check(self._source, count, limits.TENSORS, "calls")
        tokens = _get(dict, fields, "tokens", {})
        if not all(token.isdecimal() and len(token) < 20 for token in tokens):
            raise ValueError("a token's id is not a number")
        return Trace(
            tuple(map(self._pass, passes)),
            {
                module: tuple(map(self._sketch, _a(list, own, "weights")))
                for module, own in _get(dict, fields, "weights", {}).items()
            },
            {int(token): _a(str, text, "tokens") for token, text in tokens.items()},
            *(_get(str, fields, key, "") for key in ("model", "runtime", "cut_short")),
        )

    def _pass(self, fields: Any) -> Pass:
        number, phase = _get(int, fields, "number"), fields.get("phase")
        if number < 0 or phase not in ("forward", "backward"):
            raise ValueError("a pass has no valid number or phase")
        calls = tuple(map(self._call, fields["calls"]))
        depths: list[int] = []
        for place, call in enumerate(calls):
            if call.parent is not None and not 0 <= call.parent < place:
                raise ValueError(f"{call.module!r} runs within a call that has not begun")
            depths.append(0 if call.parent is None else depths[call.parent] + 1)
        limits.check(self._source, max(depths, default=0), limits.NESTING, "levels of nesting")
        return Pass(number, phase, calls)

    def _call(self, fields: Any) -> Call:
        return Call(
            _get(str, fields, "module"),
            _get(str, fields, "kind"),
            None if fields.get("parent") is None else _get(int, fields, "parent"),
            tuple(map(self._port, _get(list, fields, "inputs", []))),
            tuple(map(self._port, _get(list, fields, "outputs", []))),
            _share(fields, "precision"),
            tuple(map(self._sketch, _get(list, fields, "gradients", []))),
            not _get(bool, fields, "interrupted", False),
        )

    def _port(self, pair: object) -> Port:
        if not isinstance(pair, list) or len(pair) != 2:
            raise ValueError("an input or an output is not a slot and a tensor")
        return Port(_a(str, pair[0], "slot"), self._tensor(pair[1]))

    def _tensor(self, name: object) -> str:
        if (known := _a(str, name, "tensor")) not in self._entries:
            raise ValueError(f"it names the tensor {known!r}, which the file lacks")
        return known

    def _sketch(self, fields: Any) -> Sketch:
        name, shape = _get(str, fields, "name"), tuple(_get(list, fields, "shape"))
        if len(shape) > limits.RANK or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError(f"the shape of {name!r} is not a list of lengths")
        sums: list[str | None] = []
        lengths = {"row_sums": math.prod(shape[:1]), "column_sums": math.prod(shape[1:])}
        for key, length in lengths.items():
            vector = None if fields.get(key) is None else self._tensor(fields[key])
            if vector is not None and self._entries[vector].array.shape != (length,):
                raise ValueError(f"the sums of {name!r} do not fit its shape")
            sums.append(vector)
        norm = fields.get("norm")
        if norm is not None:
            norm = float(norm) if norm in ("nan", "inf") else _share(fields, "norm")
        dtype = _get(str, fields, "dtype")
        return Sketch(name, shape, dtype, norm, sums[0], sums[1], _share(fields, "error"))
