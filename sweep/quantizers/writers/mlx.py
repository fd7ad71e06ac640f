"""mlx-lm's conversion, with `mx.dequantize`."""

from functools import partial
from pathlib import Path

import mlx.core as mx
import numpy as np
from mlx_lm import convert, load

from sweep.quantizers.writers.llama import Right, source


def _write(home: Path, **options) -> Right:
    source(home)
    convert(str(home / "source"), str(home / "quantized"), quantize=True, **options)
    right = {}
    for name, m in load(str(home / "quantized"))[0].named_modules():
        if hasattr(m, "bits"):
            values = mx.dequantize(
                m.weight, m.scales, m.get("biases"), m.group_size, m.bits, m.mode
            )
            right[f"{name}.weight"] = np.array(values.astype(mx.float32))
    return right


CASES = {
    **{f"int{n}": partial(_write, q_bits=n, q_group_size=32) for n in (2, 3, 4, 5, 6, 8)},
    **{mode: partial(_write, q_mode=mode) for mode in ("mxfp4", "mxfp8", "nvfp4")},
    "mixed": partial(_write, q_bits=4, q_group_size=64, quant_predicate="mixed_3_6"),
}
