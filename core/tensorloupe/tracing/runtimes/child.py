"""The process in which a runtime runs. It takes one order, and answers in lines of JSON."""

import json
import os
import sys
import threading
from importlib import import_module

from tensorloupe.system.errors import Error
from tensorloupe.tracing.runtimes.order import Order, Runtime, Teller


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Runtimes print.

    def say(**message: object) -> None:
        answers.write(f"\n{json.dumps(message)}\n")

    first, second = json.loads(sys.stdin.readline())
    runtime, order = Runtime(*first), Order(*second)
    threading.Thread(target=_end_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A question that a library asks gets no answer.
    tell = Teller(lambda text: say(note=text), lambda *both: say(progress=both))
    try:
        import_module(f"tensorloupe.tracing.runtimes.{runtime.module}").run(order, tell)
        say(finished=True)
    except Error as error:
        say(error=str(error))
    except MemoryError:
        say(error=f"There is not enough memory to run {order.model}.")
    except Exception as error:
        words = " ".join(str(error).split())[:500].rstrip(".") or type(error).__name__
        say(error=f"{runtime.name} cannot run {order.model}: {words}.")
    os._exit(0)  # Some runtimes crash as they are unloaded.


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    main()
