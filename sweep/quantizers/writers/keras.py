"""Keras's `quantize`, with the decoder of its quantized weights."""

import os
from functools import partial
from pathlib import Path

import numpy as np

os.environ["KERAS_BACKEND"] = "torch"
import keras


def _write(mode: str, suffix: str, home: Path) -> dict[str, np.ndarray]:
    """The table and one kernel are square, so that their shapes do not tell the scales' axis."""
    keras.utils.set_random_seed(0)
    layers = {
        "embedding": keras.layers.Embedding(64, 64),
        "dense": keras.layers.Dense(64, use_bias=False),
        "dense_1": keras.layers.Dense(48, bias_initializer="random_normal"),
        "einsum_dense": keras.layers.EinsumDense("abc,dce->abde", (None, 4, 16)),
        "einsum_dense_1": keras.layers.EinsumDense("abcd,cde->abe", (None, 16)),
    }
    model = keras.Sequential([keras.Input((8,), dtype="int32"), *layers.values()])
    save = model.save if suffix == ".keras" else model.save_weights
    save(home / f"source{suffix}")
    model.quantize(mode)
    save(home / f"quantized{suffix}")
    return {
        f"layers/{name}/vars/0": keras.ops.convert_to_numpy(
            layer._quantized_weight().dequantize("float32")
        )
        for name, layer in layers.items()
    }


CASES = {
    "int8": partial(_write, "int8", ".keras"),
    "int8-weights": partial(_write, "int8", ".weights.h5"),
    "int4": partial(_write, "int4", ".keras"),
}
