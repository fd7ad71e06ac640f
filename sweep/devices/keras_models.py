"""A model like MobileNet and one like a transformer, in Keras."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

WIDTH = 32


def _mobile() -> Any:
    def normed(layer: Any, x: Any) -> Any:
        return layers.BatchNormalization()(layer(x))

    given = keras.Input((8, 8, 3), batch_size=1)
    x = layers.ReLU(6)(normed(layers.Conv2D(16, 3, padding="same", use_bias=False), given))
    for number in range(3):
        h = layers.ReLU(6)(normed(layers.Conv2D(2 * WIDTH, 1, use_bias=False), x))
        depthwise = layers.DepthwiseConv2D(3, padding="same", use_bias=False, name=f"mix_{number}")
        x = x + normed(layers.Conv2D(16, 1), layers.ReLU(6)(normed(depthwise, h)))
    return keras.Model(given, layers.Dense(5)(layers.GlobalAveragePooling2D()(x)))


def _attention() -> Any:
    given = keras.Input((12,), batch_size=1, dtype="int32")
    x = layers.Embedding(48, WIDTH)(given)
    for number in range(3):
        h = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, WIDTH // 4)(h, h, use_causal_mask=True)
        h = layers.Dense(WIDTH, "gelu", name=f"mix_{number}")(layers.LayerNormalization()(x))
        x = x + layers.Dense(WIDTH)(h)
    return keras.Model(given, layers.Dense(48)(layers.LayerNormalization()(x)))


def made(folder: Path, kind: str) -> tuple[Any, Any]:
    """The model and an input. It is saved, as it is and with a mistake."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    model = _mobile() if kind == "mobile" else _attention()
    for weight in model.weights:
        if weight.ndim == 1 or weight.name == "bias":
            weight.assign_add(0.4 * random.random(weight.shape, np.float32))
    kernel = model.get_layer("mix_1").weights[0]
    for name in ("turned", "source"):
        kernel.assign(kernel.numpy().swapaxes(0, 1))
        model.save(folder / f"{name}.keras")
    if kind == "mobile":
        return model, random.normal(size=(1, 8, 8, 3)).astype(np.float32)
    return model, random.integers(48, size=(1, 12), dtype=np.int32)
