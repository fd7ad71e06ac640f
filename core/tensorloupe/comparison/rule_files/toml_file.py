"""Rules as a TOML file. Every fault names its line."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from tensorloupe.comparison.rule_files.rules import PairRule, Rules
from tensorloupe.comparison.rule_files.transform_text import parse_transform
from tensorloupe.storage.files import unreadable
from tensorloupe.storage.output import written_whole
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot

FORMAT = 1

_Place: TypeAlias = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_LARGEST = 16 << 20
_STRING = r'"""(?:[^\\"]|\\.|"(?!""))*+"{3,5}' r"|'''.*?'{3,5}" r'|"(?:[^\\"]|\\.)*+"' r"|'[^']*+'"
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|[\[\]{{}}\n]", re.DOTALL)
_POSITION = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")


def read_rules(path: Path) -> Rules:
    """Raises `Error`."""
    return parse_rules(_text_of(path), path)


def parse_rules(source: str, path: Path | str) -> Rules:
    """`path` is what a fault calls the text."""
    try:
        document = tomllib.loads(source)
    except (ValueError, RecursionError) as error:
        at = _POSITION.search(str(error))
        line = (at and at[1]) or source.rstrip().count("\n") + 1
        cause = _POSITION.sub("", str(error))
        if at and at[2] and (odd := source.split("\n")[int(line) - 1][int(at[2]) - 1 :][:1]):
            is_plain = odd.isascii() and odd.isprintable()
            cause += "" if is_plain else f", at {unicodedata.name(odd, repr(odd)).lower()}"
        raise Error(f"{path}, line {line}: this is not TOML: {cause}.") from None
    return _Reader(path, dict(_lines(source))).rules(document)


def write_rules(rules: Rules, path: Path, sources: Iterable[Snapshot] = ()) -> None:
    """Whole or not at all, and never over one of the sources. Raises `Error`."""
    with written_whole(path, sources) as temporary:
        temporary.write_text(rules_text(rules), "utf-8", "replace", newline="\n")


def rules_text(rules: Rules) -> str:
    lines = [f"format = {FORMAT}"]
    if rules.ignore:
        lines += ["", "ignore = [", *(f"    {_quoted(each)}," for each in rules.ignore), "]"]
    for rule in rules.pairs:
        lines += ["", "[[pair]]", f"a = {_quoted(rule.a)}", f"b = {_quoted(rule.b)}"]
        if rule.transforms:
            lines.append(f"transforms = [{', '.join(_quoted(str(s)) for s in rule.transforms)}]")
    return "\n".join(lines) + "\n"


def _quoted(value: str) -> str:
    """Reading composes accents, so a name that has them apart is spelled with escapes."""
    escaped = "\x7f" if unicodedata.is_normalized("NFC", value) else "[^ -~]"
    quoted = json.dumps(value, ensure_ascii=False)
    return re.sub(escaped, lambda char: f"\\U{ord(char[0]):08x}", quoted)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise Error(f"{path} is no rule file: it is larger than {_LARGEST >> 20} MiB.")
        return unicodedata.normalize("NFC", data.decode("utf-8-sig"))
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Error(f"{path}, line {line}: this is not UTF-8, as TOML must be.") from None


class _Reader:
    def __init__(self, path: Path | str, lines: dict[_Place, int]) -> None:
        self._path, self._lines = path, lines

    def rules(self, document: dict[str, Any]) -> Rules:
        version = document.get("format")
        if type(version) is not int or version < 1:
            raise self._fault(("format",), f"a rule file begins with format = {FORMAT}, unquoted.")
        if version > FORMAT:
            cause = f"format {version} needs a newer tensorloupe; this one reads format {FORMAT}."
            raise self._fault(("format",), cause)
        self._refuse_others((), document, ("format", "ignore", "pair"))
        tables = document.get("pair", [])
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise self._fault(("pair",), "each pair begins with [[pair]], in double brackets.")
        ignore = self._texts(("ignore",), document.get("ignore", []))
        return Rules(tuple(self._pair(("pair", at), t) for at, t in enumerate(tables)), ignore)

    def _pair(self, place: _Place, table: dict[str, Any]) -> PairRule:
        if "ignore" in table:
            raise self._fault((*place, "ignore"), "ignore must come before the first [[pair]].")
        self._refuse_others(place, table, ("a", "b", "transforms"))
        for key in "ab":
            if not isinstance(table.get(key), str):
                raise self._fault((*place, key), f'a pair needs {key} = "a name or a pattern".')
        steps, listed = [], (*place, "transforms")
        for at, written in enumerate(self._texts(listed, table.get("transforms", []))):
            try:
                steps.append(parse_transform(written))
            except Error as error:
                raise self._fault((*listed, at), str(error)) from None
        return PairRule(table["a"], table["b"], tuple(steps), self._origin(place))

    def _texts(self, place: _Place, value: object) -> tuple[str, ...]:
        if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
            raise self._fault(place, f'{place[-1]} must be a list of strings: ["…", "…"].')
        return tuple(value)

    def _refuse_others(self, place: _Place, table: dict[str, Any], keys: tuple[str, ...]) -> None:
        for key in table:
            if key not in keys:
                raise self._fault((*place, key), f"{key!r} is none of {', '.join(keys)}.")

    def _origin(self, place: _Place) -> str:
        while place and place not in self._lines:
            place = place[:-1]
        return f"{self._path}, line {self._lines.get(place, 1)}"

    def _fault(self, place: _Place, cause: str) -> Error:
        return Error(f"{self._origin(place)}: {cause}")


def _lines(source: str) -> Iterator[tuple[_Place, int]]:
    """Where the tables, keys and list items of valid TOML stand, which tomllib does not tell."""
    table: _Place = ()
    pairs = 0
    for line, statement, items in _statements(source):
        for key, value in tomllib.loads(statement).items():
            if not statement.lstrip().startswith("["):
                yield (*table, key), line
                yield from (((*table, key, at), each) for at, each in enumerate(items))
                continue
            table = (key,)
            if key == "pair" and isinstance(value, list):
                table, pairs = (key, pairs), pairs + 1
            yield table, line


def _statements(source: str) -> Iterator[tuple[int, str, list[int]]]:
    """The first line of each, its text, and the lines of the strings and tables in its list."""
    source += "\n"
    start, depth, first, line = 0, 0, 1, 1
    items: list[int] = []
    for token in _TOKEN.finditer(source):
        sign = token[0][0]
        if depth == 1 and sign in "\"'{":
            items.append(line)
        depth += (sign in "[{") - (sign in "]}")
        line += token[0].count("\n")
        if sign == "\n" and not depth:
            yield first, source[start : token.end()], items
            start, first, items = token.end(), line, []
