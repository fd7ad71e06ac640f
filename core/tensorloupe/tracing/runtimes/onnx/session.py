"""Running a graph so that every node's output is an output of the whole."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tensorloupe.formats.local import open_path
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.system.errors import Error
from tensorloupe.tensor.calls import Pass, Trace
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tracing.runtimes import feeds
from tensorloupe.tracing.runtimes.feeds import IDS, Feed
from tensorloupe.tracing.runtimes.graph import calls_of
from tensorloupe.tracing.runtimes.onnx import inputs
from tensorloupe.tracing.runtimes.onnx.nodes import Plan, Recorder, inner_graphs
from tensorloupe.tracing.runtimes.order import Order, Teller
from tensorloupe.tracing.runtimes.weights import Weights

_BFLOAT16 = 16
_IN_NUMPY = (*range(1, 8), *range(9, 14))
"""The codes of ONNX's types of number that numpy has."""


def run(order: Order, tell: Teller) -> None:
    runtime, path = import_module("onnxruntime"), Path(order.model)
    tokenizer = _tokenizer(path)
    given = feeds.recorded_feeds(order.like) if order.like else [_prompt(order, tokenizer)]
    model = import_module("onnx").load(path, format="protobuf", load_external_data=False)
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    declared = [each for each in graph.input if each.name not in stored]
    results = [each.name for each in graph.output]
    plan = Plan(graph, [each.name for each in declared])
    if nested := sorted({node.op_type for node in plan.nodes if any(inner_graphs(node))}):
        tell.note(
            f"onnxruntime shows nothing of what happens within {' and '.join(nested)} nodes, so "
            "each is one call. An export that is not merged may have none."
        )
    # Static quantization keeps its steps in the file.
    scales = (node.input[1] for node in plan.nodes if node.op_type == "QuantizeLinear")
    wanted = list(dict.fromkeys([*results, *sorted(plan.varying), *scales]))
    wanted = [name for name in wanted if name not in {each.name for each in declared}]
    for name in wanted:
        if name not in results:
            graph.output.add(name=name)
    session = _session(runtime, model, path)
    passes: list[Pass] = []
    tokens: dict[int, str] = {}
    cache: dict[str, Array] = {}
    cut_short = ""
    with closing(open_path(path)) as snapshot, TraceWriter(Path(order.out), [snapshot]) as writer:
        weights = Weights(snapshot, writer)
        for number, feed in enumerate(given):
            if feed.past and not cache:
                cut_short = "the graph keeps no cache of keys and values, which the next one needs"
                tell.note(feeds.left_out(number, cut_short))
                break
            slots = inputs.slots_of(declared, feed, order.model)
            feed = feed._replace(inputs={**feed.inputs, **(cache if feed.past else {})})
            fed = {i.name: inputs.value_for(i, slots[i.name], feed, order.model) for i in declared}
            arrays = fed | _outputs(runtime, session, wanted, fed)
            recorder = Recorder(plan, number, writer, weights)
            taken = [recorder.given(name, slots[name], values) for name, values in fed.items()]
            nodes = list(recorder.nodes(arrays))
            made = [recorder.result(name, arrays[name]) for name in results if name in arrays]
            passes.append(Pass(number, "forward", calls_of(nodes, "Graph", taken, made)))
            cache = inputs.cache_from(declared, arrays)
            tokens |= feeds.token_texts(tokenizer, feed.inputs.get(IDS), arrays.get("logits"))
            tell.progress(number + 1, len(given))
        about = order.model, f"onnxruntime {runtime.__version__}", cut_short
        writer.finish(Trace(tuple(passes), weights.by_module, tokens, *about))


def _tokenizer(model: Path) -> Any:
    """Repositories on the Hub keep their graphs in `onnx/`, below the tokenizer."""
    for folder in model.absolute().parents[:2]:
        if (path := folder / "tokenizer.json").is_file():
            try:
                tokenizer = import_module("tokenizers").Tokenizer.from_file(str(path))
            except Exception as error:  # It raises nothing more exact.
                raise Error(f"{path} is not a tokenizer that can be loaded: {error}.") from None
            tokenizer.no_padding()
            tokenizer.no_truncation()
            return tokenizer
    return None


def _prompt(order: Order, tokenizer: Any) -> Feed:
    if tokenizer is None:
        raise Error(
            f"{order.model} has no tokenizer.json beside it or in the folder above, so it cannot "
            "be given a prompt. Put one there, or use --like."
        )
    return feeds.prompt_feed(tokenizer.encode(order.prompt).ids, order.model)


def _session(runtime: Any, model: Any, path: Path) -> Any:
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(path.absolute().parent)
    )
    providers = ["CPUExecutionProvider"]
    return runtime.InferenceSession(model.SerializeToString(), options, providers=providers)


def _outputs(
    runtime: Any, session: Any, names: Sequence[str], fed: Mapping[str, Array]
) -> dict[str, Array]:
    """Those that are tensors of numbers. `run` would refuse all for one of bfloat16."""
    onnx, make = import_module("onnx"), runtime.OrtValue
    given = {
        name: make.ortvalue_from_numpy_with_onnx_type(values.view(np.uint16), _BFLOAT16)
        if values.dtype.name == "bfloat16"
        else make.ortvalue_from_numpy(values)
        for name, values in fed.items()
    }
    arrays = {}
    for name, value in zip(names, session.run_with_ort_values(names, given), strict=True):
        if not (value.has_value() and value.is_tensor()):
            continue
        if (code := value.element_type()) in _IN_NUMPY:
            arrays[name] = value.numpy()
        elif code == _BFLOAT16:
            arrays[name] = kept = np.empty(
                value.shape(), onnx.helper.tensor_dtype_to_np_dtype(code)
            )
            ctypes.memmove(kept.ctypes.data, value.data_ptr(), kept.nbytes)
    return arrays
