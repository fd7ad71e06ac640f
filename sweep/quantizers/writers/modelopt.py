"""ModelOpt's exports. The right answer is what its simulated layers compute before the export."""

from functools import partial
from pathlib import Path

import modelopt.torch.quantization as mtq
from modelopt.torch.export import export_hf_checkpoint

from sweep.quantizers.writers.llama import Right, linears, plain, samples, source


def _write(config: str, home: Path) -> Right:
    model = mtq.quantize(source(home), getattr(mtq, config), lambda model: model(samples()))
    # For these the export shares scales among neighbours anew, so only the verdict can be held.
    is_redone = any(word in config for word in ("AWQ", "SMOOTH", "BLOCKWISE"))
    right = {
        f"{name}.weight": plain(layer.weight_quantizer(layer.weight))
        for name, layer in (() if is_redone else linears(model))
    }
    export_hf_checkpoint(model, model.dtype, export_dir=home / "quantized")
    return right


_CONFIGS = {
    "fp8": "FP8_DEFAULT_CFG",
    "fp8-rows": "FP8_PER_CHANNEL_PER_TOKEN_CFG",
    "fp8-blocks": "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG",
    "int8": "INT8_WEIGHT_ONLY_CFG",
    "smoothquant": "INT8_SMOOTHQUANT_CFG",
    "int4-awq": "INT4_AWQ_CFG",
    "w4a8-awq": "W4A8_AWQ_BETA_CFG",
}
CASES = {name: partial(_write, config) for name, config in _CONFIGS.items()}
