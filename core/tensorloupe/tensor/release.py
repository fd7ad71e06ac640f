"""Which tensorloupe this is. Two installs from a repository may share a version, and not code."""

from functools import cache
from hashlib import sha256
from pathlib import Path

import tensorloupe


@cache
def release() -> str:
    """The version, and a digest of the library's source."""
    root = Path(tensorloupe.__file__).parent
    digest = sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update((root / name).read_bytes().replace(b"\r\n", b"\n"))
    return f"{tensorloupe.__version__} ({digest.hexdigest()[:8]})"
