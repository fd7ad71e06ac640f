"""The recipe that `make bundle` gives to PyInstaller."""

import sys
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

sys.path.insert(0, SPECPATH)
from notices import notices
from trimming import strip_symbols, trimmed

OURS = ["tensorloupe", "tensorloupe_app", "tensorloupe_resources"]
UNUSED = [
    "PySide6.QtNetwork",
    "curses",
    "dbm",
    "hf_xet",  # Files on the Hub are read by ranges, over HTTPS.
    "numba.np.ufunc.omppool",
    "numba.np.ufunc.tbbpool",
    "pkg_resources",
    "readline",  # It is under the GPL.
    "setuptools",
    "tkinter",
]

found = Analysis(
    ["start.py"],
    # Commands, readers and writers are imported by name, as s3fs is by fsspec.
    hiddenimports=["s3fs", *(module for ours in OURS for module in collect_submodules(ours))],
    datas=[file for ours in OURS for file in collect_data_files(ours)],
    excludes=UNUSED,
    # Cached results and kernels are sealed with the library's source, which so has to be there.
    module_collection_mode={"tensorloupe": "pyz+py"},
)
files = trimmed(found.binaries + found.datas)
text = notices(source for _, source, kind in files + found.pure + found.scripts if kind != "SYMLINK")
program = EXE(PYZ(found.pure), found.scripts, name="tensorloupe", exclude_binaries=True, upx=False)
folder = Path(COLLECT(program, files, name="tensorloupe", upx=False).name)
strip_symbols(folder / "_internal")
(folder / "tensorloupe-gui").symlink_to("tensorloupe")
(folder / "THIRD-PARTY-NOTICES.txt").write_text(text, encoding="utf-8")
