"""The deep analysis of one tensor. It is plain numpy, and needs no compiled kernel."""

from tensorloupe.measure.analysis.analyzing import analyze
from tensorloupe.measure.analysis.figures import Analysis

__all__ = ["Analysis", "analyze"]
