"""The clinical images of a scan: monoenergetic, or of iodine."""

from typing import Annotated, Final, Literal

import numpy as np
from pydantic import Field

from idealobs.models._core.parameters import Entry
from idealobs.models.patients.decomposition import AIR_HU
from idealobs.models.reconstruction.decomposition import Decomposition
from idealobs.models.reconstruction.fbp import Fbp
from idealobs.models.scan.fan import Fan
from idealobs.models.scan.scan import Scan
from idealobs.models.xray.attenuation import mass_attenuation

IODINE: Final = "iodine"

type Points = tuple[np.ndarray, np.ndarray]


class Reconstruction(Entry):
    """Decomposition of each ray into water and iodine, and then filtered back-projection.

    A scanner with one spectrum has a single image, corrected for the beam hardening of water.

    Parameters
    ----------
    image
        The energy in keV of a monoenergetic image in HU, or `"iodine"` for its density in mg/ml.
    cutoff_per_mm
        The frequency at which the ramp's Hann window reaches zero, in cycles a mm. It is at most,
        and by default, the channels' Nyquist frequency. Pixels are half a cycle of it wide.
    """

    fixed = ("image", "cutoff_per_mm")

    image: Annotated[float, Field(ge=20, le=200)] | Literal["iodine"] = 70
    cutoff_per_mm: Annotated[float, Field(ge=0.001)] | None = None

    def fbp(self, fan: Fan) -> Fbp:
        return Fbp(fan, min(self.cutoff_per_mm or np.inf, 0.5 / fan.channel_mm))

    def weights(self, decomposition: Decomposition) -> np.ndarray:
        """Of the basis's densities in the image."""
        basis = decomposition.basis
        if self.image != IODINE:
            mu = np.array([mass_attenuation(name, np.array([self.image]))[0] for name in basis])
            return 1000 * mu / mu[0]
        if IODINE not in basis:
            raise ValueError("an iodine image needs two spectra, layers or energy bins")
        return 1000.0 * (np.array(basis) == IODINE)

    def of_sinogram(self, scan: Scan, y: np.ndarray, at: Points | None = None) -> np.ndarray:
        """The image of one sinogram. `at` is x of each column and y of each row, in mm; by default
        those of the patient's maps."""
        decomposition = Decomposition.of(scan)
        thickness = decomposition.thickness(y)
        return self.of_thickness(decomposition, thickness, at or scan.patient.centres_mm)

    def of_thickness(
        self, decomposition: Decomposition, thickness: np.ndarray, at: Points
    ) -> np.ndarray:
        lines = thickness @ self.weights(decomposition)[:, None]
        image = self.fbp(decomposition.scan.fan).image(lines, *at)[..., 0]
        return image if self.image == IODINE else image + AIR_HU
