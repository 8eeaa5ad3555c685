"""The built-in studies: the TOML files in this folder."""

from pathlib import Path

FOLDER = Path(__file__).parent
STUDIES = {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def find_study(source: Path | str) -> Path:
    """A file of that name if there is one, and otherwise the built-in study."""
    if Path(source).is_file():
        return Path(source)
    if str(source) in STUDIES:
        return STUDIES[str(source)]
    if Path(source).is_dir():
        raise ValueError(
            f"{source}: this is a folder, not a study file; for a study of the CT scans in it, "
            f'start with: idealobs new liver-lesion --dicom "{source}" > mine.toml'
        )
    raise ValueError(f"{source}: no such file or built-in study ({', '.join(STUDIES)})")
