"""Where the Inspector and the probe draw their lines, and why.

What they share with the rules about a run is in `history/events/thresholds.py`, and what a user
may set is in `checks/thresholds.py`.
"""

# Anomalies in a series

SMALL_SIZE = 0.02
"""Biases and LoRA's second matrix start at zero, and grow by any factor while below this."""
LEARNED_MOVE = 1.0
"""Training moves all of a bias, or of a norm's gain, the same way, but seldom by more than this."""

# Tensors that are alike

RESEMBLING = 0.1
"""The distance between two tensors, as a share of the smaller one's distance from its mean.
Unrelated ones lie at about 1.4, and a copy that was cast or briefly trained far below."""

# Faults that the probe finds

MOST_SKIPS = 30
"""Steps in a row with an overflow. By then a scaler has come down from any usual scale, so the
scale is not the cause."""
PEAK_FACTOR = 4
"""Times the largest output or gradient so far, from which the next step is measured whatever the
budget. A divergence passes that within a few steps, and a healthy run seldom does."""
HUGE_VALUE = 1e8
"""No healthy pass holds such a value, and a few products take it out of float32's range. After
that, an accelerator's stock layers are checked one by one."""
