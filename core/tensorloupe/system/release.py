"""Which tensorloupe this is. Two installs from a repository may share a version, and not code."""

from functools import cache
from hashlib import sha256
from pathlib import Path

import tensorloupe


@cache
def release() -> str:
    """The version, and a digest of the library's source."""
    digest = source_digest(Path(tensorloupe.__file__).parent)
    return f"{tensorloupe.__version__} ({digest.hex()[:8]})"


def source_digest(package: Path) -> bytes:
    """The same on every system. A bundle holds the library's source for this."""
    digest = sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py")):
        digest.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.digest()
