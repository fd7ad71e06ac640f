"""What ssh runs to ask a question: it hands that to the window, and prints the answer.

The two speak over a socket file that only this user can reach.
"""

import json
import os
import socket
import sys


def family() -> socket.AddressFamily:
    if sys.platform == "win32":
        raise OSError("Windows has no socket files.")
    return socket.AF_UNIX


def main(address: str, words: str = "") -> int:
    question = [words, os.environ.get("SSH_ASKPASS_PROMPT", ""), os.getppid()]
    with socket.socket(family()) as line:
        try:
            line.connect(address)
            line.sendall(json.dumps(question).encode() + b"\n")
            answer = line.makefile("rb").readline()
        except OSError:
            return 1
    sys.stdout.buffer.write(answer)
    return 0 if answer else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:3]))
