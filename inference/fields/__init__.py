"""Inference for Gaussian fields of thousands of pixels, with no dense matrix."""
