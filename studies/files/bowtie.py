"""A bowtie's thicknesses by fan angle, as XCIST writes them or as a table with a header."""

import re
from pathlib import Path

import numpy as np

from idealobs.models.scan.bowtie import Bowtie
from idealobs.studies.errors import place
from idealobs.studies.files.table import read_table

XCIST_MATERIALS = ("al", "graphite", "cu", "ti")
# The mm of ours for each cm of XCIST's, whose graphite is of 1.76 g/ml and not of 2.23.
XCIST_SCALES = {"Al": 10.0, "graphite carbon": 10 * 1.76 / 2.23, "Cu": 10.0, "Ti": 10.0}
UNIT = re.compile(r"[\s_(\[]+(mm|cm)[)\]]?$", re.I)
MM_IN = {"mm": 1.0, "cm": 10.0}


def read_bowtie(path: Path | str) -> Bowtie:
    """The fan angle, in radians unless its heading says degrees, then each material's thickness.

    A header names the materials and the unit, as in `Al (mm)`. Without one, the four columns are
    XCIST's: aluminium, graphite, copper and titanium, in cm.

    Parameters
    ----------
    path
        The text file or workbook.
    """
    with place(path):
        table = read_table(Path(path))
        if len(columns := table.measured) < 2:
            raise ValueError("expected a column of fan angles, and then one for each material")
        values = table.numbers(columns)
        angles, *thicknesses = values[np.argsort(values[:, 0])].T
        heading, *names = [table.names[k].strip() for k in columns if table.names] or [""]
        if names and all(units := list(map(UNIT.search, names))):
            scales = {
                n[: u.start()]: MM_IN[u[1].lower()] for n, u in zip(names, units, strict=True) if u
            }
        elif len(thicknesses) == len(XCIST_MATERIALS) and _like_xcist(names):
            scales = XCIST_SCALES
        else:
            raise ValueError(
                "a header must give each column's material and unit, as in `Al (mm)`, unless the "
                "file has XCIST's five columns"
            )
        if len(scales) < len(thicknesses):
            raise ValueError("a material has more than one column")
        pairs = zip(scales.items(), thicknesses, strict=True)
        layers = {name: scale * column for (name, scale), column in pairs if column.any()}
        if not layers:
            raise ValueError("every thickness is zero")
        in_degrees = re.search("deg|°", heading, re.I)
        return Bowtie(fan_angle_rad=np.radians(angles) if in_degrees else angles, layers_mm=layers)


def _like_xcist(names: list[str]) -> bool:
    """Its only heading is a comment, which lists the materials."""
    words = re.findall("[a-z]+", " ".join(names).lower())
    return not names or "materials" in words or tuple(words) == XCIST_MATERIALS
