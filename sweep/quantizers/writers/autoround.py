"""AutoRound's exports, as its loader computes with them."""

from functools import partial
from pathlib import Path

import torch
import transformers
from auto_round import AutoRound

from sweep.quantizers.writers.llama import Right, by_identity, samples, source


def _write(layout: str, home: Path, **options) -> Right:
    model = source(home, torch.float16)
    tokenizer = transformers.AutoTokenizer.from_pretrained(home / "source")
    data = {"dataset": list(samples()[:, None]), "nsamples": 8, "seqlen": 32, "batch_size": 4}
    usual = {"iters": 0, "group_size": 32, "device_map": "cpu", "amp": False}
    AutoRound(model, tokenizer, **data, **usual | options).quantize_and_save(
        str(home / "out"), format=layout
    )
    next((home / "out").rglob("config.json")).parent.rename(home / "quantized")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        home / "quantized",
        dtype=torch.float16,
        quantization_config=transformers.AutoRoundConfig(backend="auto"),
    )
    return by_identity(loaded, torch.float16)


CASES = {
    **{f"int{n}": partial(_write, "auto_round", bits=n) for n in (2, 3, 4, 8)},
    **{f"int{n}-asym": partial(_write, "auto_round", bits=n, sym=False) for n in (2, 3)},
    "int4-asym": partial(_write, "auto_round:gptqmodel", bits=4, sym=False),
    "tuned": partial(_write, "auto_round", bits=4, iters=20),
    "mixed": partial(_write, "auto_round", bits=4, layer_config={"down_proj": {"bits": 8}}),
    "gptq": partial(_write, "auto_gptq", bits=4),
    "gptq-rows": partial(_write, "auto_gptq", bits=8, group_size=-1),
}
