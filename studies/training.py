"""Observers whose training is worth keeping. A run trains each once, and saves it."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from idealobs.observers.base import Observer
from idealobs.studies.chunks import Work
from idealobs.studies.errors import place
from idealobs.studies.study import Pair

TRAINED, ENDING = "trained", ".trained.npz"  # a run's folder of them, and how their names end


def train_all(works: list[Work], known: dict[str, bytes], saved: Path | None, client: Any) -> None:
    """Fill in each work's `trained`: from those `known`, from the folder `saved`, or by training,
    on the workers if there is a `client`."""
    wanted: dict[str, list[Work]] = {}
    alone: dict[str, Work] = {}
    for work in works:
        for pair in (pair for pair in work.pairs if work.study.chosen[pair[1]].saved):
            own = Work(work.study, (pair,)).portable
            same = {"cases": 0, "auc_se": None, "readers": 1, "tolerance": None}
            name = f"{_stem(pair)}{own.study.model_copy(update=same).fingerprint[:16]}{ENDING}"
            alone[name] = own
            wanted.setdefault(name, []).append(work)
    for name, own in alone.items():
        if saved and own.key and name not in known:
            with suppress(OSError, ValueError):  # one that is absent or damaged is trained again
                contents = Path(saved, name).read_bytes()
                with_training(own.study.chosen[own.pairs[0][1]], contents).check(_source(own))
                known[name] = contents
    missing = {name: own for name, own in alone.items() if name not in known}
    if client and missing:
        from idealobs.studies.cluster import each_on_workers

        results = each_on_workers(client, _train, missing)
    else:
        results = ((name, _train(own)) for name, own in missing.items())
    for name, contents in results:
        known[name] = contents
        if saved:
            (draft := Path(saved, name).with_suffix(".part")).write_bytes(contents)
            draft.replace(Path(saved, name))
    for name, users in wanted.items():
        for work in users:
            work.trained[alone[name].pairs[0]] = known[name]


def with_training(observer: Observer, contents: bytes) -> Observer:
    return observer.changed(training_result=contents)


def _source(work: Work) -> Any:
    return work.study.source(work.pairs[0][0])


def _train(work: Work) -> bytes:
    ((system, name),), study = work.pairs, work.study
    observer: Any = study.chosen[name]
    with place(f"{study.name}: observer {name!r} on {system!r}"):
        return observer.training_result or observer.train(_source(work))


def _stem(pair: Pair) -> str:
    return "".join(f"{quote(name, ' +')[:80].replace('.', '%2E')}." for name in pair)


def keep_trained(saved: Path, folder: Path) -> None:
    """Move a finished run's observers into its folder, in place of any earlier run's."""
    for earlier in folder.glob(f"{TRAINED}/*{ENDING}"):
        earlier.unlink()
    for file in saved.glob(f"*{ENDING}"):
        (folder / TRAINED).mkdir(exist_ok=True)
        file.replace(folder / TRAINED / file.name)


def trained_file(path: Path, pair: Pair) -> Path:
    """`path` itself, or if that is a run's folder, its file for that system and observer."""
    if not path.is_dir():
        return path
    folder = path / TRAINED if (path / TRAINED).is_dir() else path
    files = sorted(f for f in folder.glob(f"*{ENDING}") if f.name.startswith(_stem(pair)))
    if len(files) != 1:
        advice = "; name one of its files" if files else ""
        raise ValueError(
            f"{folder} has {len(files) or 'no'} trained observers {pair[1]!r} for the system "
            f"{pair[0]!r}{advice}"
        )
    return files[0]
