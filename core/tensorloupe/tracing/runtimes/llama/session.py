"""Running a GGUF file on the CPU, with a callback for each node."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib import import_module
from os import fsencode
from pathlib import Path
from typing import Any

import numpy as np

from tensorloupe.formats.local import open_path
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.system.errors import Error
from tensorloupe.tensor.calls import Pass, Port, Trace
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tracing.runtimes import feeds
from tensorloupe.tracing.runtimes.feeds import IDS, MASK, POSITIONS, Feed
from tensorloupe.tracing.runtimes.graph import calls_of
from tensorloupe.tracing.runtimes.llama.blocks import nodes_of
from tensorloupe.tracing.runtimes.llama.ggml import Library, Tensor
from tensorloupe.tracing.runtimes.llama.nodes import Recorder
from tensorloupe.tracing.runtimes.order import Order, Teller
from tensorloupe.tracing.runtimes.weights import Weights

_PIECE_BYTES = 1024
_LOGITS = "result_output"


def run(order: Order, tell: Teller) -> None:
    llama = _Llama(order.model)
    if order.like:
        given = feeds.recorded_feeds(order.like)
    else:
        given = [feeds.prompt_feed(llama.tokenized(order.prompt or ""), order.model)]
    feeds.check_ids(given, llama.size, order.model)
    batches = [_batch(feed, order) for feed in given]
    cells = max(feed.past + feed.inputs[IDS].shape[1] for feed in given)
    llama.prepare(cells, max(len(batch[IDS]) for batch in batches))
    passes: list[Pass] = []
    tokens: dict[int, str] = {}
    cached: dict[str, Array] = {}
    past = 0
    with (
        closing(open_path(Path(order.model))) as snapshot,
        TraceWriter(Path(order.out), [snapshot]) as writer,
    ):
        weights = Weights(snapshot, writer)
        for number, (feed, batch) in enumerate(zip(given, batches, strict=True)):
            if not feed.past:
                llama.forget()
                cached, past = {}, 0
            batch.setdefault(POSITIONS, past + np.arange(len(batch[IDS])))
            recorder = Recorder(llama.library, snapshot, writer, number, cached)
            inputs = recorder.begin(batch, past)
            llama.compute(batch[IDS], batch[POSITIONS], recorder.add)
            past += len(batch[IDS])
            nodes = []
            for at, (node, used) in enumerate(nodes_of(recorder.computed)):
                weights.use(node.module, used)
                nodes.append(node)
                count = len(recorder.computed)
                tell.progress(number * count + at + 1, len(given) * count)
            last = recorder.computed[-1]
            slot = "logits" if last.label == _LOGITS else "last_hidden_state"
            calls = calls_of(nodes, "Graph", inputs, [Port(slot, last.output)])
            passes.append(Pass(number, "forward", calls))
            logits = recorder.last if last.label == _LOGITS else None
            tokens |= feeds.token_texts(llama, batch[IDS], logits)
        writer.finish(Trace(tuple(passes), weights.by_module, tokens, order.model, llama.release))


def _batch(feed: Feed, order: Order) -> dict[str, Array]:
    """llama.cpp knows no padding: a token that is masked is not given."""
    ids = feed.inputs.get(IDS)
    if ids is None or ids.ndim != 2:
        raise Error(f"{order.like} holds no token ids, which are all that llama.cpp is given.")
    if len(ids) != 1:
        raise Error(
            f"{order.like} holds a batch of {len(ids):,} sequences, and llama.cpp is traced on "
            "one. Record a single sequence."
        )
    mask = feed.inputs.get(MASK, np.ones_like(ids))
    kept = mask[0, -ids.size :] != 0 if mask.ndim == 2 else np.ones(ids.size, bool)
    if not kept.any():
        raise Error(f"{order.like} has a pass in which every token is masked.")
    given = {name: feed.inputs[name] for name in (IDS, POSITIONS) if name in feed.inputs}
    return {name: row[0, kept] for name, row in given.items() if row.shape == ids.shape}


class _Llama:
    """Through the C interface, since the class `Llama` takes no callback."""

    def __init__(self, path: str) -> None:
        self._path, self._api = path, (api := import_module("llama_cpp"))
        self.release = f"llama.cpp, from llama-cpp-python {api.__version__}"
        self.library = Library(api.llama_cpp._lib)
        self._complaints: list[str] = []
        self._listener = api.llama_log_callback(self._hear)
        api.llama_log_set(self._listener, None)
        api.llama_backend_init()
        settings = api.llama_model_default_params()
        settings.n_gpu_layers = 0
        self._model = api.llama_model_load_from_file(fsencode(path), settings)
        if not self._model:
            raise self._failure("load")
        if api.llama_model_has_encoder(self._model) and api.llama_model_has_decoder(self._model):
            raise Error(f"{path} has an encoder and a decoder, and such a pair is not traced.")
        self._vocabulary = api.llama_model_get_vocab(self._model)
        self.size: int = api.llama_vocab_n_tokens(self._vocabulary)
        self._has_tokenizer = api.llama_vocab_type(self._vocabulary) != api.LLAMA_VOCAB_TYPE_NONE
        self._take: Callable[[Tensor], None] | None = None
        self._trouble: Exception | None = None

    def tokenized(self, text: str) -> list[int]:
        if not self._has_tokenizer:
            raise Error(f"{self._path} has no tokenizer, so it takes no prompt; use --like.")
        raw = text.encode()
        ids = (ctypes.c_int32 * (2 * len(raw) + 16))()
        count = self._api.llama_tokenize(self._vocabulary, raw, len(raw), ids, len(ids), True, True)
        return list(ids[: max(count, 0)])

    def decode(self, ids: Sequence[int]) -> str:
        """As a tokenizer does, but for one token."""
        (token,) = ids
        if token >= self.size or not self._has_tokenizer:
            return ""
        piece = ctypes.create_string_buffer(_PIECE_BYTES)
        count = self._api.llama_token_to_piece(self._vocabulary, token, piece, len(piece), 0, True)
        return piece.raw[: max(count, 0)].decode(errors="replace")

    def prepare(self, cells: int, batch: int) -> None:
        api = self._api
        settings = api.llama_context_default_params()
        # A pass is one graph only if it is not split. Older releases want 64 or more.
        settings.n_batch = settings.n_ubatch = max(batch, 64)
        settings.n_ctx = max(cells, 256)
        settings.op_offload = settings.offload_kqv = False
        settings.pooling_type = api.LLAMA_POOLING_TYPE_NONE
        settings.flash_attn_type = 0  # It would hide the scores. Older releases have it off.
        settings.cb_eval = self._callback = api.ggml_backend_sched_eval_callback(self._on_node)
        self._context = api.llama_init_from_model(self._model, settings)
        if not self._context:
            raise self._failure("start")

    def forget(self) -> None:
        if memory := self._api.llama_get_memory(self._context):
            self._api.llama_memory_clear(memory, True)

    def compute(self, ids: Array, positions: Array, take: Callable[[Tensor], None]) -> None:
        batch = self._api.llama_batch_init(len(ids), 0, 1)
        batch.n_tokens = len(ids)
        for at, (token, position) in enumerate(zip(ids.tolist(), positions.tolist(), strict=True)):
            batch.token[at], batch.pos[at] = token, position
            batch.n_seq_id[at], batch.seq_id[at][0], batch.logits[at] = 1, 0, True
        self._take = take
        status = self._api.llama_decode(self._context, batch)
        self._api.llama_batch_free(batch)
        if self._trouble:
            raise self._trouble
        if status:
            raise self._failure("run")

    def _on_node(self, address: int, is_asking: bool, _: object) -> bool:
        try:
            if self._take and not (is_asking or self._trouble):
                self._take(self.library.tensor_at(address))
        except Exception as error:  # It cannot pass through C.
            self._trouble = error
        return self._trouble is None

    def _hear(self, level: int, text: bytes, _: Any) -> None:
        words = text.decode(errors="replace").strip()
        if "error" in words or "failed" in words or "invalid" in words:
            self._complaints.append(words.partition(": ")[2] or words)

    def _failure(self, verb: str) -> Error:
        causes: Sequence[str] = self._complaints or ["it gives no reason"]
        return Error(f"llama.cpp cannot {verb} {self._path}: {causes[0].rstrip('.')}.")
