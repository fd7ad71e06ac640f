"""The licence notices of a bundle, from the files that went into it.

Each file is traced to a wheel, to Python or to a Debian package. One that cannot be traced, or
whose owner has no licence text, stops the build.
"""

import csv
import os
import platform
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent.resolve()
_STDLIB = Path(sysconfig.get_path("stdlib")).resolve()
_LICENCE_FILE = re.compile(
    r"(?i)\.dist-info/licenses/|(licen[cs]e|copying|notice)[^/]*(?<!\.py)(?<!\.pyc)$"
)
_COMMON_LICENCE = re.compile(r"/usr/share/common-licenses/[\w.+-]*\w")

# The folders of licences/ that hold what these owners do not ship themselves.
_SUPPLEMENTS = {"PySide6_Essentials": "qt", "shiboken6": "qt", "h5py": "h5py", "Python": "python"}

_PREFACE = """\
This folder holds the software below, each under its own licence. The texts follow the list.

Qt, PySide6 and Shiboken6 are used under the GNU LGPL, version 3, and are not modified. They are
shared libraries in _internal/PySide6 and _internal/shiboken6, which you may replace with your own.
Their source is at https://download.qt.io/official_releases/, under qt/ and QtForPython/.

Code that is compiled into a package, such as the network and image libraries in tensorstore, is
covered as far as that package's own notices go. Its source, at the address given, has the rest.
"""


class Component(NamedTuple):
    name: str
    version: str
    origin: str
    texts: tuple[Path, ...]


def notices(sources: Iterable[str]) -> str:
    components = sorted(_components(sources), key=lambda component: component.name.lower())
    lines = [_PREFACE, *(f"  {c.name} {c.version}  {c.origin}".rstrip() for c in components)]
    first_with: dict[str, str] = {}
    for name, version, _, texts in components:
        if name in _SUPPLEMENTS:
            texts += tuple(sorted((_HERE / "licences" / _SUPPLEMENTS[name]).iterdir()))
        if not texts:
            raise SystemExit(f"{name} ships no licence text. Add one to {_HERE / 'licences'}.")
        for path in texts:
            title = f"{name} {version}: {path.name}"
            text = path.read_text("utf-8", "replace").strip("\n")
            if (first := first_with.setdefault(text, title)) != title:
                text = f"The same text as under {first}."
            lines += ["", "=" * 100, title, "=" * 100, text]
    return "\n".join(lines) + "\n"


def _components(sources: Iterable[str]) -> Iterator[Component]:
    # A namespace package has "-" for a file, and base_library.zip is made of Python's own modules.
    paths = {os.path.realpath(s) for s in sources if s != "-" and "base_library.zip" not in s}
    for wheel in distributions():
        root, record = os.path.realpath(wheel.locate_file("")), wheel.read_text("RECORD") or ""
        files = {f"{root}/{row[0]}" for row in csv.reader(record.splitlines())}
        if paths & files and wheel.name != "tensorloupe":
            yield _of_wheel(wheel, files)
        paths -= files
    licence = _STDLIB / "LICENSE.txt"
    yield Component("Python", platform.python_version(), "https://www.python.org", (licence,))
    yield from {_of_system(path) for path in map(Path, paths) if not _is_ours_or_pythons(path)}


def _is_ours_or_pythons(path: Path) -> bool:
    is_pythons = path.is_relative_to(_STDLIB) and "site-packages" not in path.parts
    return is_pythons or path.name.startswith("libpython") or path.is_relative_to(_HERE)


def _of_wheel(wheel: Distribution, files: set[str]) -> Component:
    texts = [Path(file) for file in sorted(files) if _LICENCE_FILE.search(file)]
    origin = f"https://pypi.org/project/{wheel.name}/{wheel.version}/"
    return Component(wheel.name, wheel.version, origin, tuple(texts))


def _of_system(path: Path) -> Component:
    if not shutil.which("dpkg-query"):
        raise SystemExit(f"The licence of {path} can only be looked up on Debian or Ubuntu.")
    # A package may know a file of /usr/lib by its older place in /lib.
    found = _dpkg("--search", str(path), str(path).removeprefix("/usr"))
    if not found:
        raise SystemExit(f"{path} belongs to no package, so its licence is not known.")
    package = found.partition(": ")[0]
    name, version = _dpkg("--show", "--showformat=${Package} ${Version}", package).split()
    copyright = Path("/usr/share/doc", name, "copyright")
    cited = sorted(set(_COMMON_LICENCE.findall(copyright.read_text("utf-8", "replace"))))
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return Component(name, version, system, (copyright, *filter(Path.exists, map(Path, cited))))


def _dpkg(*arguments: str) -> str:
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True).stdout
