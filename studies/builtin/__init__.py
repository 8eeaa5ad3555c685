"""The built-in studies: the TOML files in this folder."""

from pathlib import Path

FOLDER = Path(__file__).parent
STUDIES = {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def find_study(source: Path | str) -> Path:
    """A file of that name if there is one, and otherwise the built-in study."""
    if Path(source).is_file():
        return Path(source)
    if str(source) not in STUDIES:
        raise ValueError(f"{source}: no such file or built-in study ({', '.join(STUDIES)})")
    return STUDIES[str(source)]
