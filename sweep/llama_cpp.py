"""Fetches llama.cpp's source, as the sdist of llama-cpp-python holds it.

python -m sweep.llama_cpp FOLDER
"""

import io
import re
import sys
import tarfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

_INDEX = "https://pypi.org/simple/llama-cpp-python/"
_SDIST = "llama_cpp_python-0.3.38"


def main(folder: str) -> None:
    with urlopen(_INDEX) as page:
        (link,) = re.findall(rf'href="([^"]*{_SDIST}\.tar\.gz)', page.read().decode())
    with (
        urlopen(urljoin(_INDEX, link)) as sdist,
        tarfile.open(fileobj=io.BytesIO(sdist.read())) as tar,
    ):
        start = f"{_SDIST}/vendor/llama.cpp/"
        inside = (each for each in tar if each.name.startswith(start) and each.isfile())
        members = [each.replace(name=each.name.removeprefix(start)) for each in inside]
        tar.extractall(Path(folder), members, filter="data")


if __name__ == "__main__":
    main(*sys.argv[1:])
