"""What one model is to the base, apart from merges."""

from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from tensorloupe.comparison.faults.dossier import SAME
from tensorloupe.comparison.pairs.pair import measure_pairs
from tensorloupe.comparison.pairs.rounding import UNRELATED_BELOW
from tensorloupe.engine.job import Job
from tensorloupe.kinship.slots import Held
from tensorloupe.kinship.sums import Sums

Relation: TypeAlias = Literal["base", "same", "quantized", "tuned", "merged", "unrelated"]

_LEAST_SHARED = 0.3
_FLOAT8 = 0.03
_LARGEST_PROOF = 1 << 25


def relation_of(sums: Sums, number: int, size: int, job: Job) -> tuple[Relation, str]:
    """With the reason, if it is unrelated. `size` counts the smaller one's values."""
    own = sums.where(sums.has[:, 0] & sums.has[:, number])
    if own.sizes.sum() < _LEAST_SHARED * size:
        return "unrelated", "Few of its weights have the names and shapes of the base's."
    first, second = own.squares[:, 0], own.squares[:, number]
    with np.errstate(all="ignore"):
        cosines = (first + second - own.gaps[:, 0, number]) / (2 * np.sqrt(first * second))
    # Gains are near 1 in any model, and make a cosine over all values look large.
    if own.sizes[cosines < UNRELATED_BELOW].sum() > own.sizes.sum() / 2:
        return "unrelated", "It has the base's shapes, but its values have nothing in common."
    errors = np.nan_to_num(own.errors()[:, number], nan=np.inf)
    proofs = {}
    for at in np.argsort(errors).tolist():
        base, held = own.slots[at].held[0], own.slots[at].held[number]
        if not (base.is_quantized or held.is_quantized):
            if errors[at] > _cast_error(base, held):
                return "tuned", ""
        elif errors[at] and held.match:
            # Its scales must be read to know what rounding explains. The worst of each kind does.
            kind = own.slots[at].part.role, held.type_name
            if kind not in proofs or held.array.size <= _LARGEST_PROOF:
                proofs[kind] = held.match
    matches = sorted(proofs.values(), key=lambda match: match.left.size)
    matches = [each for each in matches if each.left.size <= _LARGEST_PROOF] or matches[:1]
    job.total += sum(match.right.size for match in matches)
    if any(pair.status not in SAME for pair in measure_pairs(matches, None, job)):
        return "tuned", ""
    is_coarser = any(slot.held[number].is_quantized for slot in own.slots)
    return "quantized" if matches and is_coarser else "same", ""


def _cast_error(base: Held, other: Held) -> float:
    """Of a cast, and of a converter's arithmetic."""
    is_computed = bool(other.match and other.match.allowances)
    if base.type_name == other.type_name and not is_computed:
        return 0.0
    return 2 * max(rounding_error(base), rounding_error(other)) + 1e-6 * is_computed


def rounding_error(held: Held) -> float:
    """The relative error of rounding to its stored type, a little above the usual."""
    if held.is_quantized:
        return max(float(2 * 2.0**-held.bits), _FLOAT8 * ("float8" in held.type_name))
    is_float = held.type_name in np.sctypeDict and "float" in held.type_name
    dtype = np.dtype(held.type_name) if is_float else held.array.dtype
    return 0.25 * float(ml_dtypes.finfo(dtype).eps)
