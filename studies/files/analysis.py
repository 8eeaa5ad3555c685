"""The output folder of `roc` and `images`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

OUTPUTS = ("summary.csv", "differences.csv", "report.html")
POWER = "power.csv"
POWER_HEADER = b"first,second,readers,cases,effect,power"
FORMULA = r"^(?=\s*[=+\-@])"


def check_folder(folder: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    """Refuse to lose anything that the user did not ask to replace."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file, not a folder")
    if (folder / "results.nc").exists():
        raise ValueError(f"{folder} holds the results of a study; choose another folder")
    for path in (folder / name for name in (*OUTPUTS, POWER)):
        if path.is_dir() or (path.exists() and any(map(path.samefile, inputs))):
            raise ValueError(f"{path} is an input or a folder; choose another folder")
        if path.exists() and not overwrite:
            raise ValueError(
                f"{folder} already has a {path.name}; choose another folder, or replace it with "
                "--overwrite"
            )


def write_analysis(
    folder: Path, tables: Mapping[str, pd.DataFrame], report: str, overwrite: bool
) -> None:
    """Nothing is replaced until all the outputs are complete. A name that a spreadsheet would run
    as a formula gets an apostrophe in front."""
    texts = {
        name: table.replace(FORMULA, "'", regex=True).to_csv(index=False, float_format="%.10g")
        for name, table in tables.items()
    } | {"report.html": report}
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder) as drafts:
        for name, text in texts.items():
            Path(drafts, name).write_text(text, "utf-8", newline="")
        check_folder(folder, overwrite, [])  # again, since another run may have finished meanwhile
        for name in texts:
            Path(drafts, name).replace(folder / name)
    stale = folder / POWER  # if it belongs to the results that were replaced
    if POWER not in texts and stale.exists() and stale.read_bytes().startswith(POWER_HEADER):
        stale.unlink()
