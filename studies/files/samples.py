"""Tables of samples from a population."""

from pathlib import Path
from typing import Any
from unicodedata import normalize

from idealobs.studies.errors import place
from idealobs.studies.files.arrays import is_npy, read_array
from idealobs.studies.files.table import read_table


def read_samples(path: Path | str, variables: tuple[str, ...], patient: str = "") -> dict[str, Any]:
    """The `values` and `patients` of `Samples`, from the named columns and no others."""
    if is_npy(path := Path(path)):
        if patient:
            raise ValueError(f"{path}: an array has no named patient column; use a table")
        return {"values": read_array(path)}
    with place(path):
        if patient.casefold() in map(str.casefold, variables):
            raise ValueError(f"the patient column {patient!r} cannot also be a variable")
        table = read_table(path)
        samples = {"values": table.numbers(table.columns(variables))}
        if patient:
            labels = table.labels(table.columns([patient])[0])
            # One patient under two spellings would be both fitted and held out.
            plain = labels.map({label: _plain(label) for label in labels.unique()})
            samples["patients"] = labels.groupby(plain).transform("first").to_numpy()
        return samples


def _plain(label: str) -> str:
    return " ".join(normalize("NFKC", label).casefold().split()).strip(".\0")
