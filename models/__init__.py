"""Object models, signals, imaging systems and tasks; each adds plain variables to a PyMC model."""

import lazy_loader

from idealobs.models._core.home import house_pytensor

house_pytensor()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
