"""llm-compressor, with compressed-tensors' own `decompress`. Its AWQ needs a GPU."""

from functools import partial
from pathlib import Path

import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from llmcompressor.modifiers.smoothquant import SmoothQuantModifier

from sweep.quantizers.writers.llama import Right, linears, plain, samples, source


def _write(method, options: dict, home: Path, before=list, **given) -> Right:
    model = source(home, **given)
    rows = [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in samples()]
    made = method(targets=["Linear"], ignore=["lm_head"], **options)
    oneshot(
        model=model,
        processor=transformers.AutoTokenizer.from_pretrained(home / "source"),
        recipe=[*before(), made],
        dataset=torch.utils.data.DataLoader(rows),
    )
    model.save_pretrained(home / "quantized", save_compressed=True)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.decompress_model(model)
    return {f"{name}.weight": plain(layer.weight) for name, layer in linears(model)}


def _own(**weights) -> dict:
    return {"config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}}}


_nearest = partial(partial, _write, QuantizationModifier)
_PRESETS = "W4A16 W4A16_ASYM W8A16 W8A8 W4A8 W4AFP8 FP8 FP8_DYNAMIC FP8_BLOCK NVFP4 MXFP4A16"
_IN_GROUPS = {"strategy": "group", "group_size": 32}

CASES = {
    **{s.lower(): _nearest({"scheme": s}) for s in (*_PRESETS.split(), "MXFP6A16", "MXFP8A16")},
    **{f"int{n}": _nearest(_own(num_bits=n, **_IN_GROUPS)) for n in (2, 3, 5, 6)},
    "int3-asym": _nearest(_own(num_bits=3, symmetric=False, **_IN_GROUPS)),
    "int4-rows-uneven": _nearest(_own(num_bits=4, strategy="channel"), intermediate_size=204),
    "int8-tensor": _nearest(_own(num_bits=8, strategy="tensor")),
    "int8-mse": _nearest(_own(num_bits=8, observer="mse", **_IN_GROUPS)),
    "fp8-mse": _nearest(_own(num_bits=8, type="float", strategy="channel", observer="mse")),
    "fp8-uneven": _nearest(
        _own(num_bits=8, type="float", strategy="block", block_structure=[48, 96]),
        intermediate_size=200,
    ),
    **{
        f"gptq-{scheme.lower()}": partial(_write, GPTQModifier, {"scheme": scheme})
        for scheme in ("W4A16", "W8A8", "NVFP4A16", "FP8_DYNAMIC")
    },
    "smoothquant": partial(
        _write, GPTQModifier, {"scheme": "W8A8"}, before=lambda: [SmoothQuantModifier()]
    ),
}
