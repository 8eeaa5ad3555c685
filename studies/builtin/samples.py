"""Makes the tables of samples that built-in studies name: `python -m
idealobs.studies.builtin.samples`

They are rays through generated torsos, in mm × g/ml of water and iodine.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from idealobs.models._core.random_streams import stream
from idealobs.models.patients.decomposition import BASIS, DECOMPOSITION_KEV
from idealobs.models.patients.torso import Torso
from idealobs.models.xray.attenuation import mass_attenuation

RAYS = 4000
LESION_MM = 15
# The two lesions have about the same CT number, so only their spectra tell them apart.
LESIONS_MG_ML = {"healthy": ("water", 0), "iodine": ("iodine", 8), "calcium": ("calcium", 85)}


def table(name: str) -> pd.DataFrame:
    seed, (material, concentration) = list(LESIONS_MG_ML).index(name) + 1, LESIONS_MG_ML[name]
    rays, patients = (part[:RAYS] for part in Torso(patients=80, rays=8000, seed=seed).grouped[:2])
    rng, basis = stream(seed, "lesions"), [mass_attenuation(k, DECOMPOSITION_KEV) for k in BASIS]
    amount = LESION_MM * concentration / 1000 * rng.lognormal(0, 0.2, len(rays))
    as_basis = np.linalg.solve(np.transpose(basis), mass_attenuation(material, DECOMPOSITION_KEV))
    water, iodine = (rays + amount[:, None] * as_basis).T
    columns = {"patient": patients, "water": water.round(2), "iodine": iodine.round(5)}
    return pd.DataFrame(columns).sort_values("patient", kind="stable")


if __name__ == "__main__":
    for name in LESIONS_MG_ML:
        table(name).to_csv(Path(__file__).resolve().with_name(f"{name}.csv"), index=False)
