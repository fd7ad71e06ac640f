"""TensorFlow's checkpoint, and Keras's export as a SavedModel."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from sweep.devices.keras_models import made


def write(folder: Path, kind: str, form: str) -> list[Any]:
    model, _ = made(folder, kind)
    if form == "saved":
        model.export(str(folder / "model"), verbose=False)
        prefix = str(folder / "model/variables/variables")
    else:
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), folder / "model", 2)
        prefix = manager.save()
    reader = tf.train.load_checkpoint(prefix)
    types = reader.get_variable_to_dtype_map()
    return [np.asarray(reader.get_tensor(name)) for name in types if types[name] != tf.string]
