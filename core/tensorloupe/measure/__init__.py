"""Figures about values: statistics, differences, samples, histograms and pictures."""
