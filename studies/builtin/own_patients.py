"""A built-in study's text, with the user's CT scans in place of the generated torsos."""

import json
import re
from pathlib import Path

# The table and the comments above it, up to the next empty line.
OBJECT_TABLE = re.compile(r"(?:^#.*\n)*^\[object\].*\n(?:.+\n)+", re.M)
OWN_TABLE = """\
# Your own patients. The lesion can be anywhere in their soft tissue. To keep it to one organ, add
# a mask for each patient, in the alphabetical order of their DICOM patient IDs:
# mask = ["a.nii.gz", "b.nii.gz"]   and   labels = 5
[object]
model = "ct-series"
folder = {folder}
"""


def with_dicom(text: str, folder: Path) -> str:
    """The folder's path is written in full, so the study can be saved anywhere."""
    table = OBJECT_TABLE.search(text)
    if not (table and re.search(r'"(builtin:)?torso', table[0])):
        raise ValueError("--dicom is for a CT study of torsos, such as liver-lesion or dual-energy")
    path = json.dumps(folder.expanduser().resolve(strict=True).as_posix(), ensure_ascii=False)
    return text.replace(table[0], OWN_TABLE.format(folder=path))
