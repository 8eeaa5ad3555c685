"""Gaussian mixtures as JSON files: `variables`, `weights`, `means` and `covariances`."""

import json
from pathlib import Path

from idealobs.models.objects.mixture import GaussianMixture
from idealobs.studies.errors import place
from idealobs.studies.files.text import read_text


def read_mixture(path: Path | str) -> GaussianMixture:
    """A saved Gaussian mixture.

    Parameters
    ----------
    path
        A JSON file with the keys `variables`, `weights`, `means` and `covariances`.
    """
    with place(path):
        try:
            values = json.loads(read_text(Path(path)))
        except json.JSONDecodeError as error:
            raise ValueError(f"this is not valid JSON: {error}") from error
        return GaussianMixture.model_validate(values)


def write_mixture(mixture: GaussianMixture, path: Path | str) -> None:
    """Save a Gaussian mixture, for `read_mixture` or a study file.

    Parameters
    ----------
    mixture
        The population.
    path
        The JSON file to write.
    """
    values = mixture.model_dump(mode="json", exclude_none=True)
    if not values.keys() >= {"variables", "weights", "means", "covariances"}:
        raise ValueError("the population is not a Gaussian mixture")
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
