"""Posterior adapters: a model and its cases in, an ArviZ `DataTree` out."""

import lazy_loader

import idealobs.models  # noqa: F401 (it finds PyTensor a folder before anything imports that)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
