"""Quantized weights as the values that they stand for, with the error that their scales allow."""
