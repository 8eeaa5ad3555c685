"""Ratings from a table of scores, from a reader study's table, or from an iMRMC file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from idealobs.studies.errors import place
from idealobs.studies.files.table import Table, read_table
from idealobs.studies.ratings import Ratings

MAX_SERIES = 200  # score columns, or readers times modalities
MAX_CELLS = 100_000_000
BEGIN_DATA = re.compile(r"begin\s+data\b.*", re.I)
ROLES = {
    role: re.compile(rf"({names})[ _.]?(id|no|nr|number|name)?", re.I)
    for role, names in {
        "truth": r"(ground[ _]?)?truth|label|class|outcome|target|y[ _]?true|status|diagnosis",
        "reader": "reader|observer|rater|radiologist|clinician",
        "case": "case|image|patient|subject|sample|row|index|id|mrn|accession|#|",
        "modality": "modality|treatment",
        "score": "score|rating",
    }.items()
}
CLASSES = [  # (negative, positive), where nobody would mean the reverse
    *[("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("h0", "h1")],
    *[("absent", "present"), ("negative", "positive"), ("neg", "pos"), ("-", "+")],
]


def read_ratings(
    path: Path | str, truth: str | None = None, positive: str | None = None
) -> Ratings:
    """`truth` is a column's name or number, and `positive` the value in it that marks H1."""
    with place(path):
        table = read_table(Path(path), after=BEGIN_DATA)
        if _is_imrmc(table):
            return _imrmc(table, positive)
        table = table.with_header().named_by(
            lambda name: (
                name.casefold() == (truth or "").casefold()
                or any(role.fullmatch(name) for role in ROLES.values())
            )
        )
        names = table.names or [f"column {k + 1}" for k in table.cells.columns]
        roles = {r: [k for k, n in enumerate(names) if p.fullmatch(n)] for r, p in ROLES.items()}
        column = _truth_column(table, names, truth, roles["truth"])
        present = _is_positive(table.labels(column), positive, f"the column {names[column]!r}")
        labels = {k for role in ("reader", "case", "modality") for k in roles[role]}
        scores = [k for k in table.numeric if k != column and k not in labels]
        if roles["reader"] or roles["modality"]:
            if named := [k for k in roles["case"] if names[k].casefold().startswith("case")]:
                roles["case"] = named  # a row number may stand beside it
            if len(roles["case"]) != 1 or len(scores := roles["score"] or scores) != 1:
                raise ValueError("a reader study needs one column named case, and one of scores")
            rows = _rows(table, *(roles[r] for r in ("reader", "case", "modality")), scores)
            return _crossed(rows, pd.Series(present, rows["case"].to_numpy()))
        if not 0 < len(scores) <= MAX_SERIES:
            raise ValueError(
                f"there must be 1 to {MAX_SERIES} columns of scores, not {len(scores)}"
            )
        if table.names:
            table.columns([names[k] for k in scores])  # two of one name fail here
        values = table.numbers(scores, infinite=True).T
        ignored = [name for k, name in enumerate(names) if k != column and k not in scores]
        return Ratings(present, values[:, None], [names[k] for k in scores], [], ignored)


def _truth_column(table: Table, names: list[str], given: str | None, named: list[int]) -> int:
    if given is not None:
        if given.isdecimal() and given not in names and int(given) - 1 in table.cells.columns:
            return list(table.cells.columns).index(int(given) - 1)
        return table.columns([given])[0]
    found = named or [k for k in range(len(names)) if table.labels(k, True).nunique() == 2]
    if len(found) != 1:
        choices = [names[k] for k in found] or names
        raise ValueError(f"say which column is the truth, with --truth: {', '.join(choices)}")
    return found[0]


def _canonical(value: str) -> str:
    """1, 1.0 and 1,0 are one value, and so are Poor and poor."""
    number = pd.to_numeric(value.replace(",", "."), errors="coerce")
    return f"{number:.15g}" if np.isfinite(number) else " ".join(value.casefold().split())


def _is_positive(labels: pd.Series, positive: str | None, where: str) -> np.ndarray:
    codes, spelled = pd.factorize(labels)
    values = [_canonical(value) for value in spelled[:100]]
    shown = dict(zip(values[::-1], spelled[:100][::-1], strict=True))
    listing = ", ".join(sorted(shown.values())[:12]) + ", …" * (len(shown) > 12)
    if len(shown) != 2 or len(spelled) > 100:
        raise ValueError(f"{where} must have two values to be the truth, and has: {listing}")
    usual = next((pair[1] for pair in CLASSES if set(pair) == set(values)), None)
    if (chosen := usual if positive is None else _canonical(positive)) not in values:
        problem = "is ambiguous" if positive is None else f"{positive!r} does not occur"
        raise ValueError(
            f"the positive class {problem}: {where} has the values {listing}; name the one that "
            "higher scores speak for, with --positive"
        )
    return (np.array(values) == chosen)[codes]


def _truth_rows(table: Table) -> pd.Series:
    return table.cells.iloc[:, 0].str.casefold().isin(["truth", "-1"])


def _is_imrmc(table: Table) -> bool:
    """It has the marker, or is the R package's data frame saved as a table."""
    if any(map(BEGIN_DATA.fullmatch, table.preamble.splitlines())):
        return True
    return table.cells.shape[1] == 4 and table.cells.iloc[:, 0].str.casefold().eq("truth").any()


def _imrmc(table: Table, positive: str | None) -> Ratings:
    """Rows of reader, case, modality and score. The reader `truth`, or −1, gives the classes."""
    if table.cells.shape[1] != 4:
        raise ValueError("each row of an iMRMC file must be reader, case, modality, score")
    if not (marked := _truth_rows(table).to_numpy()).any() or marked.all():
        raise ValueError("an iMRMC file needs ratings, and rows of the reader 'truth' or -1")
    known, rated = table.rows(marked), table.rows(~marked)
    present = _is_positive(known.labels(3), positive, "the truth")
    return _crossed(
        _rows(rated, [0], [1], [2], [3]), pd.Series(present, known.labels(1).to_numpy())
    )


def _rows(table: Table, *columns: list[int]) -> pd.DataFrame:
    roles = zip(("reader", "case", "modality"), columns, strict=False)
    labels = {role: table.labels(found[0]) if found else role for role, found in roles}
    return pd.DataFrame(labels).assign(score=table.numbers(columns[3], infinite=True)[:, 0])


def _crossed(rows: pd.DataFrame, present: pd.Series) -> Ratings:
    """`present` is indexed by case. Labels that differ only in letter case are the same."""
    by_case = present.groupby(present.index.str.casefold(), sort=False)
    if (torn := by_case.nunique() > 1).any():
        raise ValueError(f"the case {torn.idxmax()!r} is given both truths")
    truth, keys = by_case.first(), rows.drop(columns="score").apply(lambda c: c.str.casefold())
    hint = "; a column of modalities must be named modality" * (
        set(keys["modality"]) == {"modality"}
    )
    for bad, problem in [
        (keys.duplicated(), f"repeats an earlier reader, case and modality{hint}"),
        (~keys["case"].isin(truth.index), "rates a case that has no truth"),
    ]:
        if bad.any():
            raise ValueError(f"line {bad.idxmax()} {problem}")
    codes = [pd.factorize(keys[role])[0] for role in ("modality", "reader")]
    modalities, readers = (list(rows[r][~keys[r].duplicated()]) for r in ("modality", "reader"))
    if (series := len(modalities) * len(readers)) > 10 * MAX_SERIES or series * len(
        truth
    ) > MAX_CELLS:
        raise ValueError(f"{len(readers)} readers of {len(modalities)} modalities are too many")
    scores = np.full((len(modalities), len(readers), len(truth)), np.nan)
    scores[*codes, truth.index.get_indexer(keys["case"])] = rows["score"]
    return Ratings(truth.to_numpy(), scores, modalities, readers, [])
