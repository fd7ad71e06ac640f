"""The real ssh and sshd, joined by a pipe, so that no port is opened.

`python -m tests.sshd SECONDS COMMAND...` is that pipe with a delay each way.
"""

import os
import queue
import shlex
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

HOST = "far"


def set_up(folder, delay=0.0):
    """Gives the variables under which `ssh://far/` is this machine."""
    folder = Path(folder)
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    if not os.geteuid():
        Path("/run/sshd").mkdir(exist_ok=True)  # As root, it does not start without.
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
    )
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    slow = [sys.executable, __file__, str(delay)] if delay else []
    proxy = shlex.join([*slow, sshd, "-i", "-f", str(folder / "sshd_config")])
    (folder / "known").write_text(f"{HOST} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host *\nProxyCommand {proxy}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known\nStrictHostKeyChecking yes\nIdentityAgent none\n"
    )
    # ssh takes its config from the home of the account, whatever HOME says.
    wrapper = folder / "ssh"
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
    wrapper.chmod(0o755)
    kept = (f"{n}={v}" for n, v in os.environ.items() if n.startswith(("PYTHON", "XDG_", "NUMBA")))
    program = ["env", *kept, f"FAR_MARK={folder}", sys.executable, "-m", "tensorloupe_app"]
    return {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "TENSORLOUPE_SSH_COMMAND": shlex.join(program),
    }


def far_processes(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"FAR_MARK={folder}".encode() in (process / "environ").read_bytes().split(b"\0"):
                found.append(int(process.name))
        except OSError:
            continue
    return found


def _carry(source, target, delay):
    line = queue.SimpleQueue()

    def take():
        while data := os.read(source, 1 << 20):
            line.put((time.monotonic() + delay, data))
        line.put((0, b""))

    threading.Thread(target=take, daemon=True).start()
    with open(target, "wb", closefd=False) as stream:
        for due, data in iter(line.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            stream.write(data)
            stream.flush()
    os._exit(0)


if __name__ == "__main__":
    child = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    threading.Thread(target=_carry, args=(0, child.stdin.fileno(), float(sys.argv[1]))).start()
    _carry(child.stdout.fileno(), 1, float(sys.argv[1]))
