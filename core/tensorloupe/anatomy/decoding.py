"""A snapshot of the weights that a model computes with, in place of the tensors that it stores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.anatomy.quantization.contradictions import contradictions
from tensorloupe.anatomy.quantization.methods import is_about_storage
from tensorloupe.anatomy.quantization.schemes import decoded_weights, packed_findings
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import glob_matcher
from tensorloupe.tensor.snapshot import Entry, Snapshot, Trait
from tensorloupe.tensor.text import counted


def decoded(snapshot: Snapshot) -> Snapshot:
    """Each quantized weight under its plain name, in place of its codes and scales. All else stays,
    and so do codes that no scheme decodes. With nothing to decode, it is the same snapshot."""
    weights = {each.name: each for each in decoded_weights(snapshot) if each.made_by}
    if not weights:
        return snapshot
    used = {name for each in weights.values() for name in each.companions}
    entries, shown = dict[str, Entry](), dict[str, str]()
    for name, entry in snapshot.entries.items():
        if weight := weights.get(name):
            plain = weight.plain_name
            is_taken = plain in entries or (plain in snapshot.entries and plain not in used)
            plain = name if is_taken else plain
            entries[plain] = _entry(entry, weight, plain)
            shown |= dict.fromkeys(entries[plain].decoded_from, plain)
        elif name not in used:
            entries[name] = entry
    findings = [
        replace(each, tensors=tuple(dict.fromkeys(shown.get(n, n) for n in each.tensors)))
        for each in (*snapshot.findings, *contradictions(snapshot, weights.values()))
        if each.kind != "packed" or not shown.keys() & set(each.tensors)
    ]
    if not any(each.kind == "packed" for each in findings):
        findings += packed_findings(entries)
    findings += _doubts({shown[name]: each.guess for name, each in weights.items() if each.guess})
    return replace(snapshot, entries=entries, findings=tuple(findings))


def weights_only(snapshot: Snapshot) -> Snapshot:
    """What `--decoded` lists: no scales of activations either, nor the ranks' training state."""
    snapshot = decoded(snapshot)
    is_joined = Trait.JOINED in snapshot.traits
    if not ((model := Model(snapshot)).is_quantized or is_joined):
        return snapshot
    unwanted = (Bookkeeping.ACTIVATION_SCALE, *[Bookkeeping.TRAINING] * is_joined)
    entries = {
        name: entry
        for name, entry in snapshot.entries.items()
        if model.bookkeeping_of(name) not in unwanted
    }
    return replace(snapshot, entries=entries)


def as_float_model(snapshot: Snapshot) -> Snapshot:
    """To be written to a file, whose metadata must not tell a loader to expect codes."""
    snapshot = weights_only(snapshot)
    if not any(entry.decoded_from for entry in snapshot.entries.values()):
        return snapshot
    kept = {k: v for k, v in snapshot.metadata.items() if not is_about_storage(k, v)}
    return replace(snapshot, metadata=kept)


def chosen_weights(weights: Snapshot, patterns: Sequence[str]) -> Snapshot:
    """As `Snapshot.matching`, but a weight is also chosen by any tensor that it is made of."""
    if not patterns:
        return weights
    matches = glob_matcher(patterns)
    more = (name for name, e in weights.entries.items() if any(map(matches, e.decoded_from)))
    return weights.matching(patterns, also=set(more))


def about_stored(finding: Finding, weights: Snapshot) -> Finding:
    """For a list of the stored tensors: a finding about a weight points at its codes."""
    entries = [weights.entries.get(name) for name in finding.tensors]
    if not any(entry and entry.decoded_from for entry in entries):
        return finding
    names = tuple(
        entry.decoded_from[0] if entry and entry.decoded_from else name
        for name, entry in zip(finding.tensors, entries, strict=True)
    )
    # An index of the weight is none of its packed codes.
    return replace(finding, tensors=names, index=None)


def _entry(codes: Entry, weight: Weight, name: str) -> Entry:
    feeds = codes.feeds
    if feeds:
        feeds = feeds._replace(inputs=tuple(name if n == weight.name else n for n in feeds.inputs))
    parts = (weight.name, *weight.companions)
    return replace(
        codes,
        array=weight.array,
        note="decoded",
        packed="",
        feeds=feeds,
        steps=(),
        decoded_from=parts,
    )


def _doubts(guesses: Mapping[str, str]) -> Iterator[Finding]:
    for guess in dict.fromkeys(guesses.values()):
        names = tuple(name for name, own in guesses.items() if own == guess)
        message = (
            f"{counted(len(names), 'weight is', 'weights are')} decoded by the tensors' names "
            f"and shapes alone: {guess}."
        )
        yield Finding("packed", "info", names, message)
