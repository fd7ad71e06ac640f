"""`stats` and `diff` as whole processes, against other tools in an environment of their own."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.models import GPT2, SMOL, SMOL_INSTRUCT
from benchmarks.processes import BUILD, TENSORLOUPE, Cost, cost_of
from benchmarks.table import Row, milliseconds
from tensorloupe.engine.pool import thread_count

_FACTOR = 3
_ROUNDS = 3

_Command = tuple[str | Path, ...]


def rows() -> Iterator[Row]:
    tools = Path(os.environ.get("RIVALS", BUILD / "rivals"), "bin")
    if not tools.is_dir():
        raise SystemExit(f"{tools.parent} does not exist. `make bench` installs the rivals there.")
    script = (tools / "python", "-P", Path(__file__).with_name("scripts.py"))
    gpt2, a, b = (model.path() for model in (GPT2, SMOL, SMOL_INSTRUCT))
    threads = str(thread_count())
    lens = (tools / "lens", "analyze", gpt2, "--num-workers", threads)
    scope = (tools / "weightscope", "diff", a.parent, b.parent)
    with patch.dict(os.environ, OMP_NUM_THREADS=threads, HF_HUB_OFFLINE="1"):
        yield from _race(
            f"`stats`, {GPT2.label}",
            ((*TENSORLOUPE, "stats", gpt2), "137,022,720 values"),
            {"torch script": ((*script, gpt2), "wte.weight"), "weightlens": (lens, "160 of 160")},
        )
        yield from _race(
            f"`diff`, {SMOL.label} and {SMOL_INSTRUCT.label}",
            ((*TENSORLOUPE, "diff", a, b), "272"),
            {"torch script": ((*script, a, b), "rel_l2"), "weightscope": (scope, "134,515,008")},
        )


def _race(
    job: str, ours: tuple[_Command, str], rivals: dict[str, tuple[_Command, str]]
) -> Iterator[Row]:
    """Each command comes with words that its output holds if it did the whole job."""
    _finish(*ours)  # Compiling the kernels, which happens once, is measured in `startup`.
    turns = [[_finish(*entrant) for entrant in (ours, *rivals.values())] for _ in range(_ROUNDS)]
    mine, *others = (min(costs) for costs in zip(*turns, strict=True))
    for name, theirs in zip(rivals, others, strict=True):
        speed, share = theirs.seconds / mine.seconds, mine.mebibytes / theirs.mebibytes
        yield Row(
            f"Whole process: {job}",
            _spelled(mine),
            f"{name}: {_spelled(theirs)}",
            f"{speed:.1f}× as fast, {share:.2f}× the memory",
            f"at least {_FACTOR}×, at most {1 / _FACTOR:.2f}×",
            speed >= _FACTOR and share <= 1 / _FACTOR,
        )


def _finish(command: _Command, proof: str) -> Cost:
    cost = cost_of(*command)
    if proof not in cost.output:
        raise SystemExit(f"{' '.join(map(str, command))} did not print {proof!r}:\n{cost.output}")
    return cost


def _spelled(cost: Cost) -> str:
    return f"{milliseconds(cost.seconds)}, {cost.mebibytes:,.0f} MiB"
