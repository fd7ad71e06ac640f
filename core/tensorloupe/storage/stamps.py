"""Whether a local file's time stamps will show the next write to it.

A write through a memory map stamps the file only if the page was clean. Later writes to that page
leave no trace, not even when the map is flushed and closed.
"""

import errno
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_IN_MEMORY = ("tmpfs", "ramfs", "hugetlbfs", "devtmpfs")
"""Their pages are never clean."""
_WITHOUT_STATUS_TIME = ("vfat", "msdos", "exfat", "fuse.sshfs")
"""`cp -p` leaves all their stamps as they were."""


def will_show_writes(path: Path) -> bool:
    """See to it if that can be done. Changes nothing of the file."""
    with suppress(OSError), path.open("rb", buffering=0) as file:
        if has_true_stamps(os.fstat(file.fileno()).st_dev):
            if not _is_without_writers(file.fileno()):
                _clean_pages(file.fileno())
            return True
    return False


def has_true_stamps(device: int) -> bool:
    """Windows has the faults of both kinds of file system."""
    return os.name != "nt" and _file_system(device) not in _IN_MEMORY + _WITHOUT_STATUS_TIME


def _is_without_writers(descriptor: int) -> bool:
    """Asking spares the wait for a file that was just saved to reach the disk."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            # A writer that comes just now would send SIGIO, which kills. This one is ignored.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return True
    return False


def _clean_pages(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EROFS):  # These are never written.
            raise


@cache
def _file_system(device: int) -> str:
    """Its type on Linux, and otherwise nothing."""
    if sys.platform == "linux":
        with suppress(OSError):
            for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
                if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                    return line.partition(" - ")[2].split()[0]
    return ""
