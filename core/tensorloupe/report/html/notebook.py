"""Compact HTML for a notebook's cell. It has no script, and its styles reach nothing else."""

import struct
import zlib
from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.structure import find_structure
from tensorloupe.checks.scan import Scan
from tensorloupe.comparison.traces.result import TraceComparison
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.report.html.pages import filled
from tensorloupe.report.text.listing import finding_tally, stored_type, totals
from tensorloupe.report.view import ramps
from tensorloupe.report.view.scales import RELATIVE_CHANGE, FigureScale, Measure, written
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals, is_numeric
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.planes import Framing, Plane
from tensorloupe.tensor.snapshot import Snapshot

_ROWS, _COLUMNS = 128, 512
"""Of a tensor, at most."""
_LINES, _ROLES, _LAYERS = 8, 24, 128
_NOT_FINITE = "#e010c0"


class _Map(NamedTuple):
    caption: str
    rows: list[tuple[str, list[tuple[str, str]]]]
    """Each role, with the colour and the hover text of each layer."""


def snapshot_html(snapshot: Snapshot) -> str:
    """From the headers."""
    entries = snapshot.entries
    lines = [
        (name, stored_type(entry), text.shape(entry.array.shape)) for name, entry in entries.items()
    ]
    sizes = [float(entry.array.size) for entry in entries.values()]
    told = [totals(snapshot), *snapshot.damage[:3]]
    return _card(snapshot.name, told, _map(list(entries), sizes, Measure("values", "")), lines)


def scan_html(scan: Scan) -> str:
    figures = [(t.summary and t.summary.stats.std) or np.nan for t in scan.tensors]
    picture = _map([tensor.name for tensor in scan.tensors], figures, Measure("std", "std"))
    told = [totals(scan.snapshot), finding_tally(scan.findings)]
    return _card(scan.snapshot.name, told, picture, findings=scan.findings)


def comparison_html(result: Comparison | TraceComparison) -> str:
    if isinstance(result, TraceComparison):
        names, changes = [k.a for k in result.links], [k.error for k in result.links]
        picture = _map(names, changes, RELATIVE_CHANGE)
        return _card(result.verdict.capitalize(), [result.summary], picture)
    pairs = [pair for pair in result.pairs if pair.difference]
    picture = _map([p.match.a for p in pairs], [p.distance for p in pairs], RELATIVE_CHANGE)
    unequal = (pair for pair in result.pairs if pair.status != "identical")
    lines = [
        (p.match.label, p.status, text.percent(p.difference and p.difference.rel_l2))
        for p in unequal
    ]
    return _card(result.verdict.capitalize(), [sentence(result)], picture, lines, result.findings)


def tensor_html(array: LazyArray) -> str:
    title = f"{array.type_name}, {text.shape(array.shape)}"
    if not (array.size and is_numeric(array.dtype)):
        return _card(title, [])
    try:
        matrix = Plane(array, Framing()).matrix
        height, width = matrix.shape
        rows, columns = range(0, height, -(-height // _ROWS)), range(min(width, _COLUMNS))
        values = as_reals(matrix.values((rows, columns)))
    except Error as error:
        return _card(title, [str(error)])
    finite = values[np.isfinite(values)]
    told = []
    if values.size < array.size:
        told.append(f"A sample: {len(rows):,} rows, spread evenly, of {len(columns):,} columns.")
    if finite.size:
        with np.errstate(all="ignore"):
            figures = {
                "min": finite.min(),
                "max": finite.max(),
                "mean": finite.mean(),
                "std": finite.std(),
            }
        mark = "≈ " * (values.size < array.size)
        told.append(
            ", ".join(f"{name} {mark}{text.number(float(x))}" for name, x in figures.items())
        )
    if lost := values.size - finite.size:
        told.append(f"{text.counted(lost, 'value is', 'values are')} NaN or Inf.")
    scale = FigureScale.fitting(finite, Measure("", "", signed=True))
    pixels = ramps.shade(scale.shares(values), ramps.ON_LIGHT.diverging)
    pixels[~np.isfinite(values)] = ramps.rgba(_NOT_FINITE)
    return _card(title, told, png=b64encode(_png(pixels)).decode())


def _card(
    title: str,
    told: Sequence[str],
    picture: _Map | None = None,
    lines: Sequence[Sequence[str]] = (),
    findings: Sequence[Finding] = (),
    png: str = "",
) -> str:
    return filled(
        "notebook.html",
        title=title,
        told=told,
        picture=picture,
        png=png,
        lines=lines[:_LINES],
        more=len(lines[_LINES:]),
        findings=findings[:_LINES],
    )


def _map(names: Sequence[str], figures: Sequence[float], measure: Measure) -> _Map | None:
    """The largest stack of layers. Where tensors share a cell, it has the largest figure."""
    stack = max(find_structure(names).stacks, key=lambda each: each.tensors.size, default=None)
    if stack is None:
        return None
    table = np.full((len(stack.roles), len(stack.layers)), np.nan)
    for tensor, layer, role in stack.places:
        table[role, layer] = np.fmax(table[role, layer], figures[tensor])
    table = table[:_ROLES, :_LAYERS]
    scale = FigureScale.fitting(table.reshape(-1), measure)
    colours = ramps.shade(scale.shares(table), ramps.ON_LIGHT.sequential)
    colours[np.isnan(table), 3] = 0
    rows = [
        (
            role,
            [(f"#{c.tobytes().hex()}", f"{n}: {written(float(x), measure)}") for n, x, c in cells],
        )
        for role, own, shades in zip(stack.roles, table, colours, strict=False)
        for cells in [zip(stack.layers, own, shades, strict=False)]
    ]
    ends = " to ".join(filter(None, scale.ends))
    return _Map(f"{stack.pattern}, by layer. {measure.title}: {ends}", rows)


def _png(pixels: Array) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, _ = pixels.shape
    lines = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each begins with its filter.
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + head
        + chunk(b"IDAT", zlib.compress(lines.tobytes()))
        + chunk(b"IEND", b"")
    )
