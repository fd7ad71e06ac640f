"""A folder that transformers has saved, run with the library's own code."""

import inspect
import json
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.text import counted, listed
from tensorloupe.tracing.recorder import Recorder
from tensorloupe.tracing.runtimes import feeds
from tensorloupe.tracing.runtimes.feeds import IDS, Feed
from tensorloupe.tracing.runtimes.order import Order, Teller

_SAFELY = {"trust_remote_code": False, "local_files_only": True}
_CACHES = ("cache", "past_key_values", "cache_params", "state")
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "tekken.json")


def run(order: Order, tell: Teller) -> None:
    torch, library = import_module("torch"), import_module("transformers")
    folder = str(Path(order.model).absolute())  # Or else it might be taken for a name on the Hub.
    config = _config(library, folder, order, tell)
    tokenizer = None
    if order.like:
        given = feeds.recorded_feeds(order.like)
        with suppress(Exception):  # It only spells the tokens.
            tokenizer = _tokenizer(library, folder, order)
    else:
        tokenizer = _tokenizer(library, folder, order)
        given = [feeds.prompt_feed(tokenizer(order.prompt)[IDS], order.model)]
    if size := getattr(config.get_text_config(), "vocab_size", None):
        feeds.check_ids(given, size, order.model)
    try:
        model = _model(library, config, folder, order, tell)
    except UnpicklingError:
        raise Error(
            f"The pickle in {order.model} holds more than weights, and loading it might run code. "
            "Save the model as safetensors."
        ) from None
    recorder = Recorder(model, Path(order.out), tokenizer=tokenizer)
    recorder.source, cache = order.model, None
    with torch.no_grad():
        for number, (feed, following) in enumerate(zip(given, [*given[1:], None], strict=True)):
            if feed.past and cache is None:
                tell.note(feeds.left_out(number, "the model keeps no cache, as the next one needs"))
                break
            arguments = _arguments(torch, model, feed, order, tell)
            if feed.past and cache:
                arguments[cache[0]] = cache[1]
            if following and following.past:
                arguments["use_cache"] = True
            cache = _cache_in(model(**arguments))
            tell.progress(number + 1, len(given))
    if why := recorder.finish().cut_short:
        tell.note(f"The trace holds only a part of the run, since {why}.")


def _cache_in(output: Any) -> tuple[str, Any] | None:
    """With the name under which the model takes it back."""
    fields = output.items() if isinstance(output, dict) else ()
    return next(((name, value) for name, value in fields if name in _CACHES), None)


def _config(library: Any, folder: str, order: Order, tell: Teller) -> Any:
    stored = json.loads(Path(folder, "config.json").read_bytes())
    kind, has_code = stored.get("model_type"), bool(stored.get("auto_map"))
    if kind not in library.CONFIG_MAPPING:
        if has_code:
            raise Error(
                f"{order.model} needs the code that comes with it, which tensorloupe never runs. "
                "If you trust that code, load the model yourself and use tensorloupe.trace."
            )
        known = f"transformers {library.__version__} does not know"
        cause = f"{known} its model_type, {kind!r}" if kind else "its config has no model_type"
        raise Error(f"{order.model} cannot be run: {cause}.")
    if has_code:
        tell.note(f"The code that comes with {order.model} was not run, but transformers' {kind}.")
    return library.AutoConfig.from_pretrained(folder, **_SAFELY)


def _tokenizer(library: Any, folder: str, order: Order) -> Any:
    # Without any of these, transformers makes a tokenizer that knows no word.
    if not any(any(Path(folder).glob(pattern)) for pattern in _VOCABULARIES):
        raise Error(f"{order.model} has no tokenizer, so it takes no prompt; use --like.")
    try:
        return library.AutoTokenizer.from_pretrained(folder, **_SAFELY)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise Error(
            f"The tokenizer of {order.model} needs the code that comes with it, which tensorloupe "
            "never runs. Use --like."
        ) from None


def _model(library: Any, config: Any, folder: str, order: Order, tell: Teller) -> Any:
    named = getattr(library, str(next(iter(config.architectures or ()), "")), None)
    is_model = isinstance(named, type) and issubclass(named, library.PreTrainedModel)
    model, loading = (named if named and is_model else library.AutoModel).from_pretrained(
        folder,
        config=config,
        dtype=getattr(import_module("torch"), order.dtype or "float32"),
        attn_implementation="eager",  # It shows the scores, and a config may name any other.
        weights_only=True,
        output_loading_info=True,
        **_SAFELY,
    )
    if missing := sorted(loading["missing_keys"]):
        tell.note(
            f"{order.model} lacks {counted(len(missing), 'weight')}, which transformers has filled "
            f"at random: {listed(missing, 3)}."
        )
    return model.eval()


def _arguments(torch: Any, model: Any, feed: Feed, order: Order, tell: Teller) -> dict[str, Any]:
    taken = inspect.signature(model.forward).parameters
    inputs, main = dict(feed.inputs), model.main_input_name
    if main not in inputs and len(spare := [name for name in inputs if name not in taken]) == 1:
        if order.like is None or (spare[0] == IDS) != (main == IDS):
            raise Error(f"{order.model} takes {main}, but there is only {spare[0]} to give it.")
        inputs[main] = inputs.pop(spare[0])
    if model.config.is_encoder_decoder and not any("decoder_input" in name for name in inputs):
        start = getattr(model.config, "decoder_start_token_id", None) or 0
        inputs["decoder_input_ids"] = np.full((len(next(iter(inputs.values()))), 1), start)
    arguments: dict[str, Any] = {}
    for name, values in inputs.items():
        kind = kind_of(values.dtype)
        if name not in taken:
            if name not in (feeds.POSITIONS, "cache_position") and values.any():
                tell.note(f"{order.model} takes no {name}, so it ran without.")
        elif kind is Kind.FLOAT:
            arguments[name] = torch.tensor(values.astype(np.float64)).to(model.dtype)
        else:
            is_index = values.dtype.kind == "i" or name == IDS
            arguments[name] = torch.tensor(values.astype(np.int64) if is_index else values)
    if feed.last_logits_only and "logits_to_keep" in taken:
        arguments["logits_to_keep"] = 1
    return arguments
