"""Likelihood ratios from posteriors, and ROC statistics."""

import lazy_loader

import idealobs.models  # noqa: F401 (it finds PyTensor a folder before anything imports that)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
