"""What is to be run, and which runtime runs it."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Trait

DTYPES = ("float32", "bfloat16", "float16")


class Runtime(NamedTuple):
    name: str
    module: str
    """Of this package. It has `run(order: Order, tell: Teller) -> None`."""
    extra: str
    imports: tuple[str, ...]


TRANSFORMERS = Runtime("transformers", "pretrained", "transformers", ("transformers", "torch"))
ONNX = Runtime("onnxruntime", "onnx.session", "onnx", ("onnxruntime", "onnx", "tokenizers"))
LLAMA_CPP = Runtime("llama.cpp", "llama.session", "llama-cpp", ("llama_cpp",))


class Order(NamedTuple):
    """It has either a prompt, or a trace whose inputs it takes."""

    model: str
    out: str
    prompt: str | None = None
    like: str | None = None
    dtype: str | None = None


class Teller(NamedTuple):
    """How the child speaks to the user."""

    note: Callable[[str], None]
    """Takes a sentence about something that the trace lacks."""
    progress: Callable[[int, int], None]
    """Takes how much is done, and of how much."""


def runtime_for(model: Path) -> Runtime:
    """By the model's headers. Raises `Error` for one that no runtime can run."""
    with closing(open_path(model)) as snapshot:
        if snapshot.damage:
            raise Error(snapshot.damage[0])
        if snapshot.trace is not None:
            raise Error(f"{model} is a trace, not a model; give it to --like.")
        is_graph, is_gguf = Trait.ONNX in snapshot.traits, Trait.GGUF in snapshot.traits
        first = snapshot.files[0].name if snapshot.files else str(model)
    if not model.is_dir():
        if is_graph or is_gguf:
            return ONNX if is_graph else LLAMA_CPP
        if (model.parent / "config.json").is_file():
            raise Error(f"{model} holds only weights; to run them, name its folder.")
    elif is_graph or is_gguf:
        raise Error(f"{model} is a folder; name the file in it that is to run, such as {first}.")
    elif (model / "config.json").is_file():
        return TRANSFORMERS
    raise Error(
        f"{model} cannot be run: it is neither a transformers folder with a config.json, an ONNX "
        "file nor a GGUF file. Record any other model from Python, with tensorloupe.trace."
    )
