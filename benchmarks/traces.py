"""Two traces of SmolLM2 on 128 tokens: their diff, against the statistics of both."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import tensorloupe
from benchmarks.models import SMOL_INSTRUCT
from benchmarks.processes import TENSORLOUPE, cost_of, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times
from tests.ports import Faults, LlamaPort


def rows() -> Iterator[Row]:
    model = AutoModelForCausalLM.from_pretrained(SMOL_INSTRUCT.repository, dtype=torch.float32)
    ids = torch.randint(100, 20_000, (1, 128), generator=torch.Generator().manual_seed(0))
    with tempfile.TemporaryDirectory() as folder:
        a, b = Path(folder, "a.trace"), Path(folder, "b.trace")
        for each, path in ((model, a), (LlamaPort(model, Faults()), b)):
            with tensorloupe.trace(each, path), torch.no_grad():
                each(ids)
        cost = cost_of(*TENSORLOUPE, "diff", a, b, "--json")
        if (verdict := json.loads(cost.output)["verdict"]) != "equivalent":
            raise SystemExit(f"A healthy port is {verdict}.")
        job = "Diff, traces of SmolLM2 and a port"
        commands = [("diff", a, b), ("stats", a), ("stats", b)]
        ours, *stats = best_times(*(partial(run, *TENSORLOUPE, *each) for each in commands))
        yield slower(f"{job}, as commands", ours, "stats of both", sum(stats), at_most=3)
        scans = (partial(tensorloupe.scan, path) for path in (a, b))
        ours, *stats = best_times(partial(tensorloupe.compare, a, b), *scans)
        yield slower(f"{job}, in process", ours, "stats of both", sum(stats), at_most=3)
        yield Row(job, f"{cost.mebibytes:.0f} MiB", "", "", "under 400 MiB", cost.mebibytes < 400)
