"""Makes the manual's pictures again, from its own examples and from the built-in studies.

    uv run python docs/pictures.py [NAME ...] [--keep FOLDER]

A comment after a picture, on one of the pages that show it, says where the picture comes from:

    ![What it shows](figures/NAME.png)<!-- from SOURCE | WORDS | MORE WORDS -->

SOURCE is a PNG file or a report that the page's examples write, or a command on a built-in study,
such as `idealobs run toy`. Each of the WORDS picks the first figure of the report that has them in
its heading or caption. Several figures are put one below another.
"""

import base64
import html
import io
import re
import shlex
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import typer
from page_runner import PAGES, ROOT, run_command, run_page
from PIL import Image

FOLDER = ROOT / "docs" / "figures"
SHOWN = re.compile(r"!\[[^]]*\]\((.*?)\)(?:\s*<!-- from (.*?) -->)?")
IN_REPORT = re.compile(r'<img alt="(.*?)" src=".*?base64,(.*?)">\s*<figcaption>(.*?)<', re.S)
COLOURS = 48


class Picture(NamedTuple):
    name: str
    page: Path
    source: str
    words: list[str]

    @property
    def command(self) -> list[str]:
        """Empty if the picture comes from the page's examples."""
        program, *words = shlex.split(self.source)
        return words if program == "idealobs" else []

    def taken_from(self, file: Path) -> Image.Image:
        if file.suffix == ".png":
            return Image.open(file)
        report = IN_REPORT.findall(file.read_text("utf-8"))
        figures = {html.unescape(f"{heading}: {caption}"): png for heading, png, caption in report}
        parts = []
        for words in self.words:
            if not (png := next((figures[text] for text in figures if words in text), None)):
                raise ValueError(f"{self.name}: {words!r} is in none of {list(figures)}")
            parts.append(Image.open(io.BytesIO(base64.b64decode(png))))
        return stacked(parts)


def stacked(parts: list[Image.Image]) -> Image.Image:
    size = max(part.width for part in parts), sum(part.height for part in parts)
    whole, top = Image.new("RGB", size, "white"), 0
    for part in parts:
        whole.paste(part, ((whole.width - part.width) // 2, top))
        top += part.height
    return whole


def stated(page: Path) -> list[Picture]:
    return [
        Picture(Path(link).stem, page, source, words)
        for link, origin in SHOWN.findall(page.read_text("utf-8"))
        if origin
        for source, *words in [origin.split(" | ")]
    ]


def made(picture: Picture, runs: Path) -> Path:
    """The file that holds the picture. A study that is in `runs` only has its report redrawn."""
    if picture.command:
        folder = runs / "-".join(picture.command)
        done = (folder / "results.nc").exists()
        run_command([*(["report"] if done else [*picture.command, "--out"]), str(folder)])
        return folder / "report.html"
    folder = runs / picture.page.name
    if not (folder / picture.source).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with chdir(folder):
            run_page(picture.page)
    return folder / picture.source


def draw(picture: Picture, runs: Path, folder: Path = FOLDER) -> None:
    image = picture.taken_from(made(picture, runs)).convert("RGB")
    small = image.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=4, dither=Image.Dither.NONE)
    small.save(folder / f"{picture.name}.png", optimize=True)


def main(
    names: Annotated[list[str] | None, typer.Argument(show_default="all")] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep the runs here, and reuse them.")] = None,
) -> None:
    pictures = {picture.name: picture for page in PAGES for picture in stated(page)}
    if unknown := set(names or []) - set(pictures):
        raise typer.BadParameter(f"{', '.join(unknown)}: the pictures are {', '.join(pictures)}")
    with TemporaryDirectory() as scratch:
        for name in names or pictures:
            draw(pictures[name], (keep or Path(scratch)).absolute())


if __name__ == "__main__":
    typer.run(main)
