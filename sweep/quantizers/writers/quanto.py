"""optimum-quanto, with its tensors' own `dequantize`."""

from functools import partial
from pathlib import Path

from optimum.quanto import QuantizedModelForCausalLM

from sweep.quantizers.writers.llama import Right, linears, plain, source


def _write(weights: str, home: Path, **given) -> Right:
    model = source(home, **given)
    made = QuantizedModelForCausalLM.quantize(model, weights=weights, exclude="lm_head")
    made.save_pretrained(home / "quantized")
    return {f"{name}.weight": plain(layer.weight.dequantize()) for name, layer in linears(model)}


CASES = {
    **{kind[1:]: partial(_write, kind) for kind in ("qint8", "qfloat8", "qint4", "qint2")},
    "int4-uneven": partial(_write, "qint4", intermediate_size=201),
}
