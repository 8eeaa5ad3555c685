"""The commands that take a user's ratings or images, with no study."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from idealobs.studies.cli.terminal import Plot, note, plain_errors, print_table

if TYPE_CHECKING:
    from idealobs.studies.report.analysis import Analysis

MAX_RULED_ROWS = 500  # a longer table is printed plainly, which is far quicker

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write summary.csv, differences.csv and report.html here."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out already holds.")]


def _column(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=meaning)


def roc(
    file: Annotated[Path, typer.Argument(help="A table of scores, or an iMRMC file.")],
    truth: Annotated[str | None, _column("By name or number, like the columns below.")] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="VALUE", help="The class that high scores speak for.")
    ] = None,
    reader: Annotated[str | None, _column("Who gave each rating.")] = None,
    modality: Annotated[str | None, _column("What is being compared.")] = None,
    case: Annotated[str | None, _column("What was rated.")] = None,
    cluster: Annotated[
        str | None, _column("What dependent rows share, such as a patient; or none.")
    ] = None,
    score: Annotated[list[str] | None, _column("The ratings; may be repeated.")] = None,
    fixed: Annotated[
        Literal["readers", "cases"] | None,
        typer.Option(help="Conclude only about these readers, or these cases."),
    ] = None,
    method: Annotated[
        Literal["jackknife", "delong", "one-shot"],
        typer.Option(help="For the readers' mean: Obuchowski-Rockette's covariances, or iMRMC."),
    ] = "jackknife",
    power: Annotated[
        list[str] | None,
        typer.Option(metavar="READERS,CASES", help="The power of such a study; may be repeated."),
    ] = None,
    effect: Annotated[float, typer.Option(help="The true AUC difference, for --power.")] = 0.05,
    plot: Plot = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """AUCs and paired differences of your own ratings, and the power of a reader study."""
    from idealobs.studies.errors import place
    from idealobs.studies.files.analysis import check_folder
    from idealobs.studies.files.ratings import read_ratings
    from idealobs.studies.report.analysis import of_ratings

    with plain_errors():
        sizes = _numbers(power, 2, "--power takes two whole numbers, like 6,250")
        if out:
            check_folder(out, overwrite, [file])
        roles = {"reader": reader, "modality": modality, "case": case, "cluster": cluster}
        ratings = read_ratings(file, truth, positive, score=score or (), **roles)
        with place(file):
            analysis = of_ratings(ratings, fixed, method, sizes, effect)
        if plot:
            from idealobs.studies.report.standalone import save_ratings

            save_ratings(ratings, plot)
        if out:
            from idealobs.studies.report.analysis_page import ratings_page

            _keep(analysis, ratings_page(analysis, ratings), out, overwrite)
    _show(analysis, out)


def images(
    absent: Annotated[Path, typer.Argument(help="Signal-absent images: a file or a folder.")],
    present: Annotated[Path, typer.Argument(help="Signal-present images.")],
    roi: Annotated[
        list[str] | None,
        typer.Option(metavar="ROW,COLUMN,SIZE", help="A square about the signal; may be repeated."),
    ] = None,
    observer: Annotated[
        list[str] | None,
        typer.Option(help="By name; may be repeated.", show_default="cho, hotelling, npw, npwe"),
    ] = None,
    channels: Annotated[
        str, typer.Option(help="For cho, such as gabor or laguerre-gauss,count=6,width=12.")
    ] = "laguerre-gauss",
    train: Annotated[
        float | None,
        typer.Option(
            help="The share of each stack that trains.",
            show_default="half, or cross-validation below 100 images",
        ),
    ] = None,
    plot: Plot = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Train linear and channelized observers on your own images, and test them on the rest."""
    from idealobs.observers.linear.stacks import USUAL_OBSERVERS, Region, Stacks
    from idealobs.studies.errors import place
    from idealobs.studies.files.analysis import check_folder
    from idealobs.studies.files.images import read_stack
    from idealobs.studies.report.analysis import of_observers

    with plain_errors():
        corners = _numbers(roi, 3, "--roi takes three whole numbers, like 120,200,64")
        with place("--channels"):
            chosen = _channels(channels)
        if out:
            check_folder(out, overwrite, [absent, present])
        regions = [Region(*numbers) for numbers in corners]
        stacks = Stacks.split(read_stack(absent), read_stack(present), regions, train)
        tested = {name: stacks.test(name, chosen) for name in observer or USUAL_OBSERVERS}
        analysis = of_observers(stacks, tested)
        if plot:
            from idealobs.studies.report.standalone import save_observers

            save_observers(stacks, tested, plot)
        if out:
            from idealobs.studies.report.analysis_page import observers_page

            _keep(analysis, observers_page(analysis, stacks, tested), out, overwrite)
    _show(analysis, out)


def _numbers(words: list[str] | None, count: int, usage: str) -> list[Any]:
    lists = [word.split(",") for word in words or ()]
    if not all(len(own) == count and all(n.strip().isdecimal() for n in own) for own in lists):
        raise ValueError(usage)
    return [tuple(map(int, own)) for own in lists]


def _keep(analysis: "Analysis", page: str, out: Path, overwrite: bool) -> None:
    from idealobs.studies.files.analysis import write_analysis

    write_analysis(out, analysis.files, page, overwrite)


def _show(analysis: "Analysis", out: Path | None) -> None:
    for table in analysis.tables.values():
        if len(table) > MAX_RULED_ROWS:
            typer.echo(table.to_string(index=False) + "\n")
        else:
            print_table(table)
    note(*analysis.notes, *[f"Saved in {out}."] * bool(out))


def _channels(words: str) -> Any:
    from idealobs.models.zoo import entry_class
    from idealobs.studies.files.arrays import read_array

    name, *settings = words.split(",")
    given = {key.strip(): value for key, _, value in (s.partition("=") for s in settings)}
    values = {key: v.split() if key.startswith("frequencies") else v for key, v in given.items()}
    readers = {"array": lambda file: read_array(Path(file))}
    return entry_class("channels", name).model_validate(values, context=readers)


COMMANDS = (roc, images)
