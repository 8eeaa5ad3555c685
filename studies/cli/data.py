"""The commands that take a user's ratings or images, with no study."""

from pathlib import Path
from typing import Annotated, Any

import typer

from idealobs.studies.cli.terminal import Plot, note, plain_errors, print_table


def roc(
    file: Annotated[Path, typer.Argument(help="A table of scores, or an iMRMC file.")],
    truth: Annotated[str | None, typer.Option(metavar="COLUMN", help="By name or number.")] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="VALUE", help="The class that high scores speak for.")
    ] = None,
    plot: Plot = None,
) -> None:
    """AUCs and paired differences of your own ratings."""
    from idealobs.studies.errors import place
    from idealobs.studies.files.ratings import read_ratings
    from idealobs.studies.report import rating_tables as text

    with plain_errors():
        ratings = read_ratings(file, truth, positive)
        with place(file):
            aucs, differences = ratings.aucs(), ratings.differences()
        if plot:
            from idealobs.studies.report.standalone import save_ratings

            save_ratings(ratings, plot)
    print_table(text.auc_table(aucs))
    print_table(text.difference_table(differences))
    note(*text.rating_notes(ratings, aucs, differences))


def images(
    absent: Annotated[Path, typer.Argument(help="Signal-absent images: a file or a folder.")],
    present: Annotated[Path, typer.Argument(help="Signal-present images.")],
    roi: Annotated[
        list[str] | None,
        typer.Option(metavar="ROW,COLUMN,SIZE", help="A square about the signal; may be repeated."),
    ] = None,
    observer: Annotated[
        list[str] | None, typer.Option(help="cho, hotelling, npw or npwe.", show_default="all")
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
) -> None:
    """Train linear and channelized observers on your own images, and test them on the rest."""
    from idealobs.observers.stacks import OBSERVERS, Region, Stacks
    from idealobs.studies.errors import place
    from idealobs.studies.files.images import read_stack
    from idealobs.studies.report import rating_tables as text

    with plain_errors():
        corners = [region.split(",") for region in roi or ()]
        if not all(len(c) == 3 and all(n.strip().isdecimal() for n in c) for c in corners):
            raise ValueError("--roi takes three whole numbers, like 120,200,64")
        with place("--channels"):
            chosen = _channels(channels)
        regions = [Region(*map(int, numbers)) for numbers in corners]
        stacks = Stacks.split(read_stack(absent), read_stack(present), regions, train)
        tested = {name: stacks.test(name, chosen) for name in observer or OBSERVERS}
        if plot:
            from idealobs.studies.report.standalone import save_observers

            save_observers(stacks, tested, plot)
    for table in text.observer_tables(tested):
        print_table(table)
    note(text.stack_note(stacks))


def _channels(words: str) -> Any:
    from idealobs.models.zoo import entry_class
    from idealobs.studies.files.arrays import read_array

    name, *settings = words.split(",")
    given = {key.strip(): value for key, _, value in (s.partition("=") for s in settings)}
    values = {key: v.split() if key.startswith("frequencies") else v for key, v in given.items()}
    readers = {"array": lambda file: read_array(Path(file))}
    return entry_class("channels", name).model_validate(values, context=readers)


COMMANDS = (roc, images)
