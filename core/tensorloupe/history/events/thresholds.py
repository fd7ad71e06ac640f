"""Where the rules about a run draw their lines, and why. A size is a root mean square or a norm."""

from collections.abc import Mapping

from tensorloupe.anatomy.names.regimes import Regime

# Sizes too small to judge

FLOORS: Mapping[Regime, float] = {"weight": 0.003, "offset": 0.1, "state": 1e5}
"""The size from which growth counts. Below it, healthy training grows a tensor by any factor:
biases start at zero, and a running variance follows the scale of its data."""
FROM_NOTHING = 1e-3
"""A weight that starts below this was started at zero on purpose, and is judged as an offset."""

# Explosions

EXPLOSION_FACTOR = 10.0
"""An order of magnitude, which learning reaches slowly if at all. It counts if reached at
`EXPLOSION_PACE`, and makes a drift a warning."""
EXPLOSION_PACE = 2.0
"""From each point to the next. No steady update doubles a size again and again."""
RUNAWAY_FACTOR = 100.0
"""So far beyond learning that it counts at any pace, and is critical."""
RECENT_POINTS = 8
"""What a point is held against: enough to span a dip, and few enough to follow a schedule."""

# Surges of gradients and activations

SURGE_FACTOR = 100.0
"""Times the usual size. These vary severalfold from batch to batch, so less is noise."""
SURGE_FLOOR = 1.0
"""The usual size counts as this at least: a tiny gradient that recovers harms nothing."""

# Drift

LEAST_POINTS = 4
"""Fewer show neither a trend nor what is usual."""
DRIFT_FACTOR = 2.0
"""By which a size must grow or shrink. Weight decay and learning commonly move it by less."""
DRIFT_SHARE = 0.5
"""Of the tensor's size, by which its mean must move. A mean near 0 wanders by any factor."""
DRIFT_STRETCHES = 16
"""A longer series is judged by the medians of so many stretches, so that noise hides no trend."""
STEADY_SHARE = 0.8
"""The net move is at least this share of all moves, and no single move is more than this share of
it. Otherwise the series wanders, or jumps."""
UNSLOWED_SHARE = 0.9
"""Of the first half's growth, which the second half must reach. Learning slows down."""
ONSET_SHARE = 0.1
"""A drift is dated from where it has gone this share of its way, and so has left the noise."""
LEAST_PEERS = 3
"""With fewer weights that moved, their median says nothing about the rest of the model."""

# Jumps

JUMP_FACTOR = 10.0
"""Times the usual move from one point to the next, which noise alone seldom reaches."""
USUAL_MOVE_QUANTILE = 0.7
"""Above the median, so that a series which often rests has a usual move, and below the top, so
that one jump does not hide its neighbour."""
JUMP_SHARE = 0.5
"""Of its norm, by which a weight must change. After that it is hardly the same weight."""
LONGER_GAP = 1.5
"""Times the last gap between steps. A change across a longer one may well be large."""

# Frozen and stalled weights

STALL_STEPS = 2
"""Checkpoints without a change. One alone may be the same weights saved twice."""
STILL_STEPS = 20
"""The same for single steps of an optimizer, of which a warm-up or a scaler skips some."""
STEPS_PER_PAUSE = 4
"""More are asked for each earlier pause: in 16 bits, a weight may only change now and then."""
LEVEL_TOLERANCE = 1e-12
"""Sizes that differ by a smaller share differ only by float64's rounding."""
SPARSE_SHARE = 0.5
"""If so much of a gradient is always zero, a sample may miss all of the weight that moves."""

# The whole model

MOST_OF_MODEL = 0.5
"""If more is frozen, that is a way of fine-tuning. If more is not finite, the step is ruined."""

LEAST_FOR_COPY = 16
"""A tensor of fewer values in a narrow type may come back to the same figures by chance."""
