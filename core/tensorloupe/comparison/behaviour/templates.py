"""Chat templates, compared as text. A template is a program, so none is ever run."""

import difflib
import re
from collections.abc import Iterator, Mapping

from tensorloupe.anatomy.tokenizer.description import DEFAULT_TEMPLATE, InFolder, InGguf, Tokenizer
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked
from tensorloupe.tensor import text

_LONGEST = 200_000
_MOST_LINES = 2000
_LONG_LINE = 120
_AFTER_STATEMENT = re.compile(r"(?<=%\})(?!$)")
_SILENT = ("whitespace", "comment_begin", "comment", "comment_end")
_NAME = re.compile(r"\w+")


def templates(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    mine, theirs = _with_named(a, b), _with_named(b, a)
    for name in {**mine, **theirs}:
        first, second = mine.get(name, ""), theirs.get(name, "")
        what = "chat template" if name == DEFAULT_TEMPLATE else f"chat template “{name}”"
        if first == second or (first and second and _as_jinja(first) == _as_jinja(second)):
            continue
        if not first and isinstance(a, InFolder) and isinstance(b, InGguf):
            yield Unchecked(f"Only B has a {what}, which converters add for some models.")
            continue
        if first and second:
            message = f"The {what} differs, so the model may be prompted otherwise."
        else:
            has, lacks = "AB" if first else "BA"
            message = f"{lacks} has no {what}, although {has} has one."
        sizes = (text.counted(len(each), "character") if each else "" for each in (first, second))
        diff = _diff(first, second) if first and second else ""
        yield Change("template", what, next(sizes), next(sizes), message, diff)


def _with_named(side: Tokenizer, other: Tokenizer) -> Mapping[str, str]:
    """A folder may keep each further template in a file of that name."""
    found = dict(side.templates)
    for name in filter(_NAME.fullmatch, other.templates.keys() - {*found, DEFAULT_TEMPLATE}):
        if isinstance(side, InFolder):
            found[name] = side.template_file(f"additional_chat_templates/{name}.jinja")
    return found


def _as_jinja(template: str) -> object:
    """Without what has no effect: comments, and the spaces and line ends that Jinja drops."""
    import jinja2

    if len(template) > _LONGEST:
        return template
    parts: list[tuple[str, str]] = []
    try:
        lexed = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).lex(template)
        for _, kind, value in lexed:
            if kind == "data" and parts and parts[-1][0] == kind:
                parts[-1] = kind, parts[-1][1] + value
            elif kind not in _SILENT and value:
                is_bracket = kind.endswith(("_begin", "_end"))
                parts.append(
                    (kind, "" if is_bracket else value[1:-1] if kind == "string" else value)
                )
    except jinja2.TemplateSyntaxError:
        return template
    return parts


def _diff(first: str, second: str) -> str:
    a, b = _lines(first), _lines(second)
    shown = difflib.unified_diff(a[:_MOST_LINES], b[:_MOST_LINES], "A", "B", n=2, lineterm="")
    is_cut = max(len(a), len(b)) > _MOST_LINES
    return "\n".join([*shown, *[f"… only the first {_MOST_LINES:,} lines are compared"] * is_cut])


def _lines(template: str) -> list[str]:
    """Many templates are one line, which is broken after each statement."""
    return [
        piece
        for line in template.splitlines()
        for piece in (_AFTER_STATEMENT.split(line) if len(line) > _LONG_LINE else [line])
    ]
