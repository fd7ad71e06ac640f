"""Builds the models, converts them with llama.cpp's converter, and notes what that did.

    python -m sweep.gguf.build LLAMA_CPP FOLDER [PATTERN]

Only the tokenizer is not the converter's own choice: every model has one small byte-level one.
"""

import json
import logging
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from traceback import format_exc
from typing import Any

import numpy as np
import transformers
from transformers.models.auto import modeling_auto

from sweep import tiny
from sweep.gguf.variants import MORE, NEEDS, PUBLISHED


def _cases(pattern: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each with its name, its class and its settings."""
    import conversion

    tables = (each for key, each in vars(modeling_auto).items() if key.endswith("MAPPING_NAMES"))
    known = {name for table in tables for name in table.values() if isinstance(name, str)}
    for name in sorted(known & conversion.TEXT_MODEL_MAP.keys()):
        for word, given in {"": {}, **MORE.get(name, {})}.items():
            if re.search(pattern, case := f"{name}-{word}".rstrip("-")):
                yield case, name, given


def _convert(name: str, folder: Path, path: Path) -> dict[str, Any]:
    """For each tensor written, the source's tensor that was read last."""
    import conversion
    import gguf

    made: dict[str, Any] = {}

    class Watched(conversion.get_model_class(name)):  # type: ignore[misc]
        model_arch = conversion.get_model_class(name).model_arch

        def set_vocab(self) -> None:
            self._set_vocab_gpt2()

        def _create_vocab_sentencepiece(self) -> tuple[list[str], list[float], list[int]]:
            return [""] * tiny.TOKENS, [], []

        def prepare_tensors(self) -> None:
            modify = self.modify_tensors

            def watched(values: Any, source: str, *more: Any) -> Any:
                del self.modify_tensors  # It may call itself.
                before = values.numpy().copy()
                results = list(modify(values, source, *more))
                made.update({target: (source, before) for target, _ in results})
                self.modify_tensors = watched
                return results

            self.modify_tensors = watched
            super().prepare_tensors()

    # Its own way to a config leads through transformers, which drops some published keys.
    given = Watched.load_hparams(folder, False) | json.loads((folder / "config.json").read_text())
    Watched.no_mtp = Watched.supports_mtp_export  # transformers saves no such layers.
    Watched(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, hparams=given).write()
    return made


def _undone(path: Path, made: dict[str, Any]) -> dict[str, np.ndarray]:
    """For one tensor of each kind that was transformed, its values without the transform."""
    import gguf

    wrong, seen = {}, set()
    for tensor in gguf.GGUFReader(path).tensors:
        kind = re.sub(r"^blk\.\d+", "", tensor.name)
        if tensor.name not in made or kind in seen or tensor.data.dtype != np.float32:
            continue
        source, before = made[tensor.name]
        right, flat = np.array(tensor.data), before.astype(np.float32).reshape(-1)
        if flat.size < right.size:  # Stacked or fused: in another order.
            options = [np.roll(right, max(flat.size // right[0].size, 1), axis=0)]
        else:
            options = [flat[: right.size], flat[-right.size :]]
        options = [each.reshape(right.shape) for each in options]
        if (found := next((e for e in options if not np.array_equal(e, right)), None)) is not None:
            seen.add(kind)
            wrong[f"{tensor.name} {source}"] = found
    return wrong


def main(llama_cpp: str, out: str, pattern: str = "") -> None:
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    warnings.simplefilter("ignore")
    logging.disable()
    from conversion.base import TextModel

    TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    transformers.logging.disable_progress_bar()
    for case, name, given in _cases(pattern):
        shutil.rmtree(home := Path(out, case), ignore_errors=True)
        home.mkdir(parents=True)
        try:
            model_type = getattr(transformers, name).config_class.model_type
            config = tiny.config_of(model_type, **NEEDS.get(model_type, {}) | given)
            tiny.save(name, config, home / "model")
            _write_back(home / "model" / "config.json", PUBLISHED.get(model_type, {}))
            made = _convert(name, home / "model", home / "model.gguf")
            np.savez(home / "undone.npz", **_undone(home / "model.gguf", made))
        except Exception as error:  # Any library's, and each is reported with the results.
            (home / "unbuilt.txt").write_text(f"{type(error).__name__}: {error}\n{format_exc()}")


def _write_back(path: Path, published: dict[str, Any]) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | published, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
