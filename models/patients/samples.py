"""The population of a table of samples."""

from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, ValidationInfo, field_validator, model_validator

from idealobs.models._core.parameters import AS_DIGEST, Matrix, Vector, read_named_file
from idealobs.models._core.random_streams import stream
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.mixture import Variables
from idealobs.models.patients.fitted import FEWEST_GROUPS, FittedPopulation, Grouped

MOST_FITTED = 100_000
FEWEST_SAMPLES = 30


class SampleTable(ObjectModel):
    """`values` has a row for each sample and a column for each of `variables`. `patients` labels
    the rows, in any way; only which rows belong together is kept.

    A study file gives a `file`, and the name of its `patient` column.

    Parameters
    ----------
    variables
        The names of the columns.
    values
        The samples, one to a row, with each variable in its own unit.
    patients
        A label for the patient that each row came from.
    seed
        The random seed of the samples' order and of the fit.
    file
        In a study file, a table that gives `values`.
    patient
        The name of that table's column of patients.
    """

    also_accepts = ("file", "patient")

    variables: Variables
    seed: NonNegativeInt = 0
    values: Annotated[Matrix, AS_DIGEST]
    patients: Annotated[Vector, AS_DIGEST] | None = Field(None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _read_file(cls, values: Any, info: ValidationInfo) -> Any:
        if not (isinstance(values, dict) and "file" in values):
            return values
        given = dict(values)
        if not isinstance(names := given.get("variables"), list) or not all(
            isinstance(n, str) for n in names
        ):
            raise ValueError('variables must list the columns to use, like ["water", "iodine"]')
        columns = {"variables": tuple(names), "patient": str(given.pop("patient", ""))}
        return read_named_file("samples", info, given.pop("file"), **columns) | given

    @field_validator("patients", mode="before")
    @classmethod
    def _numbered(cls, labels: Any) -> Any:
        numbers: dict[Any, int] = {}
        return labels if labels is None else [numbers.setdefault(k, len(numbers)) for k in labels]

    @model_validator(mode="after")
    def _check(self) -> Self:
        count, size = self.values.shape
        if size != len(self.variables) or count < FEWEST_SAMPLES:
            raise ValueError(
                f"there must be at least {FEWEST_SAMPLES} samples of {len(self.variables)} "
                f"variable(s), not {count} of {size}"
            )
        if self.patients is not None:
            if len(self.patients) != count:
                raise ValueError("give one patient for each sample")
            if self.patients.max() + 1 < FEWEST_GROUPS:
                raise ValueError(f"holding patients out needs at least {FEWEST_GROUPS} of them")
        return self

    def _gather(self) -> Grouped:
        order = stream(self.seed, "samples").permutation(len(self.values))[:MOST_FITTED]
        if self.patients is None:
            return Grouped(self.values[order], order, "samples")
        return Grouped(self.values[order], self.patients[order], "patients")


class Samples(SampleTable, FittedPopulation):
    """A Gaussian mixture, fitted to a table of samples."""
