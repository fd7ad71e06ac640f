"""The weights of a base that an adapter leaves alone."""

import math
from dataclasses import replace

from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.engine.job import Job
from tensorloupe.measure.packing import recalled_summary
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.snapshot import travelling


def with_unadapted_norm(pairing: Pairing, job: Job) -> Pairing:
    """So that an adapter's change can be told as a share of the whole model."""
    weights = [
        stock.weights[name]
        for stock, excused in zip(pairing.stocks, pairing.excused, strict=True)
        for name, why in excused.items()
        if why == Bookkeeping.NOT_ADAPTED and name in stock.weights and not stock.bookkeeping(name)
    ]
    # A remote base would be fetched whole for the sake of one figure.
    if weights and (travelling(pairing.a, pairing.b) or any(w.obstacle for w in weights)):
        return replace(pairing, unadapted_norm=None)
    weights = [weight for weight in weights if kind_of(weight.array.dtype) is Kind.FLOAT]
    job.total += sum(weight.array.size for weight in weights)
    try:
        norms = [recalled_summary(w.array, w.origin, job).stats.l2_norm or 0.0 for w in weights]
    except SourceChanged:
        raise
    except Error:
        return replace(pairing, unadapted_norm=None)
    return replace(pairing, unadapted_norm=math.hypot(*norms))
