"""From CT numbers to water and iodine density maps.

A single-energy image has no true decomposition. Each pixel is taken to be a blend of the two
tissues whose CT numbers lie either side of its own, among air, lung, fat, soft tissue and bone.
The blend's attenuation at 60 and 100 keV is then solved for water and iodine. Fat comes out with
negative iodine, which is correct: it attenuates less than water at low energies.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from scipy.interpolate import make_interp_spline

from idealobs.models.xray.attenuation import TISSUES, linear_attenuation, mass_attenuation

BASIS = ("water", "iodine")
AIR_HU = -1000.0
DECOMPOSITION_KEV = np.array([60.0, 100.0])
CT_NUMBER_KEV = np.array([70.0])  # about the effective energy of a 120 kVp scan


@cache
def _anchors() -> tuple[np.ndarray, np.ndarray]:
    basis = np.column_stack([mass_attenuation(name, DECOMPOSITION_KEV) for name in BASIS])
    water = linear_attenuation("water", CT_NUMBER_KEV)[0]
    hu, densities = [AIR_HU], [np.zeros(len(BASIS))]
    for tissue in TISSUES:
        hu.append(1000 * (linear_attenuation(tissue, CT_NUMBER_KEV)[0] / water - 1))
        densities.append(np.linalg.solve(basis, linear_attenuation(tissue, DECOMPOSITION_KEV)))
    return np.array(hu), np.array(densities)


def material_maps(hu: np.ndarray) -> np.ndarray:
    """Densities in g/ml, of shape (*hu.shape, 2). Above bone, the last segment carries on."""
    return make_interp_spline(*_anchors(), k=1)(np.maximum(hu, AIR_HU))


def two_energy_maps(
    low: np.ndarray, high: np.ndarray, energy_kev: tuple[float, float]
) -> np.ndarray:
    """The same from CT numbers at two energies, which do have a true decomposition."""
    basis = np.array([mass_attenuation(name, np.array(energy_kev)) for name in BASIS])
    relative = 1 + np.maximum(np.stack([low, high], -1), AIR_HU) / 1000
    return relative * basis[0] @ np.linalg.inv(basis)


def relative_to_water(materials: Sequence[str]) -> np.ndarray:
    """The weights that turn densities into 1 + HU / 1000 at 70 keV."""
    relative = np.ones(len(materials))
    for k, name in enumerate(materials):
        with suppress(ValueError):  # a material of the user's own attenuation table counts as water
            own, water = (mass_attenuation(n, CT_NUMBER_KEV)[0] for n in (name, "water"))
            relative[k] = own / water
    return relative
