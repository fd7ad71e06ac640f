"""The deep analysis of one tensor. It is plain numpy, and needs no compiled kernel."""

from tensorloupe.measure.analysis.figures import Analysis
from tensorloupe.measure.analysis.passes import analyze

__all__ = ["Analysis", "analyze"]
