"""How a tokenizer prepares a text, and cuts it into words before it looks for tokens.

`tokenizer.json` has the steps. GGUF has only a name for one of llama.cpp's own, so the two are
compared by what the well-known ones do.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorloupe.anatomy.tokenizer.description import (
    InFolder,
    InGguf,
    Tokenizer,
    share_a_file,
    steps_of,
)
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked


class _Way(NamedTuple):
    family: str
    digits: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, [f"{self.family} rules", self.digits]))


_SINGLE, _THREE, _RUNS = "single digits", "up to three digits", "whole numbers"
_GPT2, _GPT4, _GPT4O = "GPT-2's", "GPT-4's", "GPT-4o's"
_NAMES = {
    _Way(_GPT2, _RUNS): "gpt-2 phi-2 roberta-bpe modern-bert mpt olmo jina-v2-code",
    _Way(_GPT2, _SINGLE): "starcoder refact smollm command-r codeshell exaone",
    _Way(_GPT4, _THREE): "llama3 llama-v3 llama-bpe dbrx smaug-bpe glm4 chatglm-bpe lfm2",
    _Way(_GPT4, _SINGLE): "qwen2 deepseek-r1-qwen stablelm2 hunyuan",
    _Way(_GPT4O, _SINGLE): "tekken",
    _Way(_GPT4O, _THREE): "gpt-4o llama4",
    _Way("DeepSeek LLM's"): "deepseek-llm",
    _Way("DeepSeek Coder's"): "deepseek-coder",
    _Way("DeepSeek V3's"): "deepseek-v3 hunyuan-dense",
    _Way("Falcon's"): "falcon",
    _Way("BLOOM's"): "bloom poro-chat gpt3-finnish",
    _Way("llama.cpp's fallback"): "default",
}
_WAYS = {name: way for way, names in _NAMES.items() for name in names.split()}
_WHAT = "pre-tokenizer"
_NOT_KNOWN = "How the two tokenizers split text was not compared: {}."
_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
    "add_prefix_space": "add_prefix_space",
}
"""With what a step of `tokenizer.json` calls each."""
_NO_EFFECT = ("trim_offsets",)


def splitting(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    if isinstance(a, InFolder) and isinstance(b, InFolder):
        yield from () if share_a_file(a, b) else _of_folders(a, b)
    elif isinstance(a, InGguf) and isinstance(b, InGguf):
        yield from _of_ggufs(a, b)
    elif all(ways := [_way(side) for side in (a, b)]):
        if ways[0] != ways[1]:
            yield _change(_WHAT, _told(a), _told(b))
    else:
        gguf = next(side for side in (a, b) if isinstance(side, InGguf))
        name = _name(gguf) if gguf.value("model") == "gpt2" else gguf.value("model")
        yield Unchecked(
            _NOT_KNOWN.format(f"GGUF only names llama.cpp's way, “{name or 'default'}”")
        )


def options(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    """Those of `tokenizer_config.json`, which transformers puts in the place of the steps' own."""
    if not (isinstance(a, InFolder) and isinstance(b, InFolder)):
        return
    for key in (key for key in _OPTIONS if a.config.get(key) != b.config.get(key)):
        first, second = _option(a, key), _option(b, key)
        if None not in (first, second) and first != second:
            yield _change(f"tokenizer's {key}", str(first).lower(), str(second).lower())


def _option(side: InFolder, key: str) -> bool | None:
    if isinstance(given := side.config.get(key), bool):
        return given
    steps = _steps(side)
    own = (step[_OPTIONS[key]] for step in steps if isinstance(step.get(_OPTIONS[key]), bool))
    is_bert = key == "strip_accents" and any(step["type"] == "BertNormalizer" for step in steps)
    return next(own, _option(side, "do_lower_case") if is_bert else None)


def _of_ggufs(a: InGguf, b: InGguf) -> Iterator[Outcome]:
    for key in ("model", "add_space_prefix", "remove_extra_whitespaces"):
        first, second = a.value(key), b.value(key)
        if None not in (first, second) and first != second:
            yield _change(f"tokenizer's {key}", str(first), str(second))
    is_bpe = a.value("model") == b.value("model") == "gpt2"
    if is_bpe and (_way(a) or _name(a)) != (_way(b) or _name(b)):
        yield _change(_WHAT, _told(a), _told(b))


def _of_folders(a: InFolder, b: InFolder) -> Iterator[Outcome]:
    if not all("pre_tokenizer" in side.document for side in (a, b)):
        if any("pre_tokenizer" in side.document for side in (a, b)):
            yield Unchecked(_NOT_KNOWN.format("only one has a tokenizer.json"))
        return
    first, second = _steps(a), _steps(b)
    if _lowers(first) != _lowers(second):
        told = ["lowered" if _lowers(steps) else "kept" for steps in (first, second)]
        yield _change("case of letters", *told)
    elif [step["type"] for step in first] == [step["type"] for step in second]:
        for x, y in zip(first, second, strict=True):  # Newer versions write more of the defaults.
            for key in (k for k in x if k in y and x[k] != y[k] and k not in _NO_EFFECT):
                yield _change(
                    f"{key} of the tokenizer's {x['type']} step", str(x[key]), str(y[key])
                )
    elif _way(a) and _way(b) and _way(a) != _way(b):
        yield _change(f"{_WHAT} of tokenizer.json", _told(a), _told(b))
    else:
        yield Unchecked(_NOT_KNOWN.format("their steps are not the same, and may do the same"))


def _steps(side: InFolder, parts: tuple[str, ...] = ("normalizer", "pre_tokenizer")) -> list[Any]:
    with side.understood():
        return [step for part in parts for step in steps_of(side.document.get(part))]


def _lowers(steps: list[Any]) -> bool:
    return any(step["type"] == "Lowercase" or step.get("lowercase") for step in steps)


def _name(side: InGguf) -> str:
    return str(side.value("pre") or "default")


def _way(side: Tokenizer) -> _Way | None:
    if isinstance(side, InGguf):
        return _WAYS.get(_name(side)) if side.value("model") == "gpt2" else None
    assert isinstance(side, InFolder)
    match _steps(side, ("pre_tokenizer",)):
        case [{"type": "ByteLevel", **rest}] if rest.get("use_regex", True):
            return _Way(_GPT2, _RUNS)
        case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]:
            return _Way(_GPT2, _SINGLE)
        case [{"pattern": {"Regex": str(pattern)}}, {"type": "ByteLevel", "use_regex": False}]:
            digits = {r"|\p{N}{1,3}|": _THREE, r"|\p{N}|": _SINGLE}
            families = {r"[\p{Lu}\p{Lt}": _GPT4O, r"|[^\r\n\p{L}\p{N}]?\p{L}+|": _GPT4}
            found = [it for signs in (families, digits) for s, it in signs.items() if s in pattern]
            return _Way(*found) if len(found) == 2 else None
    return None


def _told(side: Tokenizer) -> str:
    way = _way(side)
    if isinstance(side, InGguf):
        return f"“{_name(side)}” ({way})" if way else f"“{_name(side)}”"
    return str(way)


def _change(what: str, first: str, second: str) -> Change:
    message = f"The {what} is {second} in B, but {first} in A. Text is split into other tokens."
    return Change("tokenizer", what, first, second, message)
