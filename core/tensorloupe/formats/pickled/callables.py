"""Findings about what a pickle would import and call, if Python were to load it."""

import re
from collections.abc import Collection, Container

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.pickled.joblib import WRAPPERS
from tensorloupe.formats.pickled.meanings import PYTHON
from tensorloupe.formats.pickled.numpy_values import NUMPY
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.text import listed

_MOST_LISTED = 100

_ORDINARY = re.compile(
    r"""builtins\.(object|dict|list|tuple|int|long|float|bool|str|unicode|slice|x?range)
    | numpy\.(ndarray | (ma\.(core\.)?MaskedArray) | matrix | record | (rec\.)?recarray)
    | ml_dtypes\.(_\w+\.)?\w+
    | torch\.(cuda\.|storage\.)?\w+Storage
    | torch\.(\w*Tensor|device|strided|sparse_(coo|[cb]s[rc]))
    | torch\.(bool | (b?float|b?complex|q?u?int|bits)\d\w* | per_(tensor|channel)_\w+)
    | torch\.serialization\._get_layout
    | __torch__\.[\w.]+  # A class of TorchScript, which is no name in Python.
    """,
    re.VERBOSE,
)
# The worst count at any step of a name: `torch.serialization.os.system` is `os.system`.
_DANGEROUS = re.compile(
    r"""(^|\.)(os|posix|nt|subprocess|importlib|__builtins__|__globals__)\.
    | ^(sys|_posixsubprocess|commands|pty|shutil|_?socket|_?ctypes|runpy|imp|pkgutil|marshal)\.
    | ^(_?pickle|cPickle|webbrowser|requests|httplib|aiohttp|urllib[23]?|ftplib|smtplib)\.
    | ^(code|codeop|pdb|bdb|timeit|c?[pP]rofile|pydoc|pip|venv|http|asyncio|multiprocessing)\.
    | (^|\.)builtins\.(eval|exec|execfile|compile|open|file|apply|breakpoint|globals|__import__)\b
    | ^_?io\.(open|FileIO) | ^_?operator\.(attrgetter|methodcaller) | ^types\.(Code|Function)Type
    | ^(dill|cloudpickle|joblib)\.(.*\.)?(loads?|_create_code|_(create|make)_function)$
    | ^torch\.(hub\.|(serialization\.)?load$|utils\.(collect_env|cpp_extension)\.)
    | ^numpy\.(load$|testing\.|f2py\.)
    """,
    re.VERBOSE,
)


def report(contents: Contents, names: Collection[str], understood: Container[str]) -> None:
    """List the names that are not just the usual ways to rebuild arrays and containers."""
    dangerous = sorted(filter(_DANGEROUS.search, names))
    unusual = sorted({n for n in names if n not in understood and not _is_usual(n)} - {*dangerous})
    findings = []
    if dangerous:
        message = (
            f"{contents.source} names {listed(dangerous, _MOST_LISTED)}, which can run programs "
            "or reach files and the network. Nothing was run here, but pickle.load or torch.load "
            "could run it."
        )
        findings.append(Finding("pickle", "warning", (), message))
    if dangerous or unusual:
        message = (
            f"{contents.source} names {listed(dangerous + unusual, _MOST_LISTED)}. "
            "Nothing was imported or called; such objects are shown as data."
        )
        findings.append(Finding("pickle", "info", (), message))
    contents.findings += [finding for finding in findings if finding not in contents.findings]


def _is_usual(name: str) -> bool:
    if name == "builtins.getattr":  # It has a meaning, but can reach anything.
        return False
    return name in PYTHON or name in NUMPY or name in WRAPPERS or bool(_ORDINARY.fullmatch(name))
