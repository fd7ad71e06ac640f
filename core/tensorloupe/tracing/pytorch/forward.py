"""Hooks on a model's modules, which note each call."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from tensorloupe.live.probe.hooks import Hook, Module, ModuleHooks, Shield
from tensorloupe.live.probe.tensors import Tensor, torch
from tensorloupe.system.errors import Error
from tensorloupe.tensor.calls import Port
from tensorloupe.tensor.names import glob_matcher
from tensorloupe.tensor.text import listed
from tensorloupe.tracing.ledger import Draft, Ledger, Stage
from tensorloupe.tracing.pytorch.backward import Gradients, Start, start_of
from tensorloupe.tracing.pytorch.precision import precision_of
from tensorloupe.tracing.pytorch.values import Values, arguments, positional_names, slots_in
from tensorloupe.tracing.pytorch.weights import WRAPPERS, Weights, joined
from tensorloupe.tracing.vocabulary import Vocabulary


class _Frame(NamedTuple):
    module: Module
    draft: Draft | None
    start: Start | None
    handling: BaseException | None
    """The exception that was being handled as it began, which is no failure of its own."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.frames: list[_Frame] = []


class Follower:
    def __init__(
        self,
        model: Module,
        only: Sequence[str],
        ledger: Ledger,
        vocabulary: Vocabulary,
        lock: threading.RLock,
        on_error: Callable[[Exception], None],
    ) -> None:
        lib = torch()
        self.runtime = f"torch {lib.__version__}"
        if any(
            each._compiled_call_impl or _is_wrapper(each, "_orig_mod") for each in model.modules()
        ):
            self.runtime += ", with compiled modules run eagerly"
        while isinstance(model, lib.nn.DataParallel | lib.nn.parallel.DistributedDataParallel) or (
            _is_wrapper(model, "_orig_mod")
        ):
            model = next(model.children())
        self._model, self._ledger, self._vocabulary, self._lock = model, ledger, vocabulary, lock
        self._names = {id(module): joined(path) for path, module in model.named_modules()}
        self._followed = _followed(model, only)
        self._positional = {id(module): positional_names(module) for module in self._followed}
        self.shield = Shield(on_error)
        self.weights = Weights(ledger.writer, self._names)
        self._values, self._gradients = Values(ledger), Gradients(ledger, self._guard)
        self._thread, self._undo = _Thread(), ExitStack()
        self._graphless: dict[int, list[Draft]] = {}

    def attach(self) -> None:
        # Compiled code would pass over the hooks, or be compiled anew around them.
        if set_stance := getattr(torch().compiler, "set_stance", None):
            self._undo.enter_context(set_stance("force_eager"))
        after = self._guard(self._after)
        hooks = ModuleHooks(self._guard(self._before), after, after)
        self._undo.callback(self._gradients.detach)
        for module in self._followed:
            self._undo.callback(hooks.remove, module)
            hooks.fit(module, is_stock=False)

    def detach(self) -> None:
        self.shield.is_on = False
        self._undo.close()

    def settle(self) -> None:
        """Before the trace is written, however the run ended."""
        self.detach()
        self._gradients.break_off()
        for module in self.weights.unfinished():
            self.weights.end(module)

    def running(self) -> Draft | None:
        return self._thread.frames[-1].draft if self._thread.frames else None

    def is_repeating(self) -> bool:
        """Whether a module runs within a backward pass, as checkpointing has it do."""
        return bool(self._thread.frames) and _is_in_backward()

    def _guard(self, work: Hook) -> Hook:
        def locked(*args: object) -> None:
            # Under vmap and its like, tensors are wrappers that have no values of their own.
            if torch()._C._functorch.peek_interpreter_stack() is None:
                with self._lock:
                    work(*args)

        return self.shield(locked)

    def _before(self, module: Module, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        if id(module) not in self._positional:  # A copy, such as DataParallel makes.
            return
        inputs = arguments(self._positional[id(module)], args, kwargs)
        has_graph = torch().is_grad_enabled()
        if _is_in_backward():
            draft = self._repeated(module) if has_graph else None
        else:
            draft = self._begin(module, inputs)
            if not has_graph and any(frame.start for frame in self._thread.frames):
                self._graphless.setdefault(id(module), []).append(draft)
        start = start_of(inputs) if draft and has_graph else None
        self._thread.frames.append(_Frame(module, draft, start, sys.exception()))

    def _repeated(self, module: Module) -> Draft | None:
        """Reentrant checkpointing makes only now the graph that the first call went without."""
        if not (waiting := self._graphless.get(id(module))):
            return None
        # Segments are repeated from last to first, and the calls within one from first to last.
        draft = next((each for each in waiting if each.parent is self.running()), waiting[-1])
        waiting.remove(draft)
        return draft

    def _begin(self, module: Module, inputs: Sequence[tuple[str, Tensor]]) -> Draft:
        parent, name = self.running(), self._names[id(module)]
        stage = parent.stage if parent else self._stage_for(name)
        draft = stage.begin(name, getattr(module, "original_name", type(module).__name__), parent)
        draft.precision = precision_of(module, [tensor for _, tensor in inputs])
        self.weights.begin(module)
        for slot, tensor in inputs:
            leaf = slot if slot == "input" else f"input.{slot}"
            if kept := self._values.keep(f"{draft.place}/{leaf}", tensor):
                draft.inputs.append(Port(slot, kept[0]))
                if parent is None:
                    self._vocabulary.note_ids(kept[1])
        return draft

    def _stage_for(self, name: str) -> Stage:
        self._gradients.break_off()
        stage = self._ledger.forward
        if stage is None or any(d.kind and name in ("", d.module) for d in stage.drafts):
            return self._ledger.new_pass()
        return stage

    def _after(self, module: Module, _: object, result: Any) -> None:
        frames = self._thread.frames
        if not any(frame.module is module for frame in frames):
            return
        while (frame := frames.pop()).module is not module:
            pass  # An interrupt runs no hook.
        draft, start = frame.draft, frame.start
        if draft is None or sys.exception() is not frame.handling:
            return
        outputs = list(slots_in(result))
        if not draft.ended:
            self._end(module, draft, outputs)
        if start is not None:
            self._gradients.follow(draft, module, start, outputs)
            for outer in frames:
                if outer.start is not None:
                    outer.start.claimed.update(start.claimed)

    def _end(self, module: Module, draft: Draft, outputs: Sequence[tuple[str, Tensor]]) -> None:
        for slot, tensor in outputs:
            leaf = f"output.{slot}" if slot else "output"
            if kept := self._values.keep(f"{draft.place}/{leaf}", tensor):
                draft.outputs.append(Port(slot or "0", kept[0]))
                if draft.parent is None:
                    self._vocabulary.note_logits(kept[1])
        draft.precision = max(draft.precision, precision_of(module, [t for _, t in outputs]))
        if draft.parent is not None:
            draft.parent.precision = max(draft.parent.precision, draft.precision)
        draft.ended = True
        self.weights.end(module)
        self._ledger.count(draft)


def _is_in_backward() -> bool:
    return bool(torch()._C._current_graph_task_id() != -1)


def _is_wrapper(module: Module, *names: str) -> bool:
    return any(name in names for name, _ in module.named_children())


def _followed(model: Module, only: Sequence[str]) -> list[Module]:
    """A parametrization runs whenever its weight is read, in a pass or not, and so is left out."""
    named = {
        joined(path): module
        for path, module in model.named_modules()
        if "parametrizations" not in path.split(".") and not _is_wrapper(module, *WRAPPERS)
    }
    for pattern in only:
        if not any(map(glob_matcher([pattern]), named)):
            some = listed([name for name in named if name], 4) or "no names"
            raise Error(f"No module matches {pattern!r}. The model's have {some}.")
    is_chosen = glob_matcher(only or ["*"])
    return [module for name, module in named.items() if not name or is_chosen(name)]
