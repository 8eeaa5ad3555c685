"""What lets a linear observer read the reconstructed images of a scan."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from idealobs.inference.scan.results import Detectabilities
from idealobs.models.patients.slices import LesionSite
from idealobs.models.reconstruction.images import Reconstruction
from idealobs.models.scan.scan import Scan
from idealobs.observers.base import Observer
from idealobs.observers.scan.on_images import ImageReader
from idealobs.observers.scan.templates import Patch, Templates


class ReadsReconstructions(Observer):
    """A subclass gives its templates about a lesion.

    Parameters
    ----------
    reconstruction
        For a scan: the `Reconstruction` whose image it reads. By default that is at 70 keV.
    """

    reconstruction: Reconstruction | None = None

    @abstractmethod
    def patch_templates(self, patch: Patch) -> np.ndarray: ...

    @cached_property
    def _templates(self) -> Callable[[Patch], Templates]:
        return lru_cache(16)(lambda patch: Templates(patch, self.patch_templates(patch)))

    def reader(self, scan: Scan) -> ImageReader:
        return ImageReader(scan, self.reconstruction or Reconstruction(), self._templates)

    def at_sites(
        self, scan: Scan, sites: Sequence[LesionSite], tolerance: float, seed: int
    ) -> Detectabilities:
        return self.reader(scan).at_sites(sites, tolerance)
