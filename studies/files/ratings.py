"""Ratings from a table of scores, from a reader study's table, or from an iMRMC file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from idealobs.studies.errors import place
from idealobs.studies.files.rating_columns import (
    IDS,
    INDEPENDENT,
    MANY_GROUPS,
    ROLES,
    Columns,
    combined,
    groups,
    numbered,
)
from idealobs.studies.files.rating_rows import MAX_MODALITIES, Factor, Rows
from idealobs.studies.files.table import Table, read_table
from idealobs.studies.ratings import Ratings

BEGIN_DATA = re.compile(r"begin\s+data\b.*", re.I)
IMRMC = ("reader", "case", "modality", "score")
CLASSES = [  # (negative, positive), where nobody would mean the reverse
    *[("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("h0", "h1")],
    *[("absent", "present"), ("negative", "positive"), ("neg", "pos"), ("-", "+")],
]


def read_ratings(
    path: Path | str,
    truth: str | None = None,
    positive: str | None = None,
    *,
    reader: str | None = None,
    modality: str | None = None,
    case: str | None = None,
    cluster: str | None = None,
    score: Sequence[str] = (),
) -> Ratings:
    """The ratings in a table. A column is given by name or number, and only where its own name does
    not say what it is.

    Parameters
    ----------
    path
        A text table or a workbook.
    truth
        The column of each case's class.
    positive
        The value of the truth that marks H1.
    reader, modality, case
        The columns that say who rated, by what means, and which case.
    cluster
        A column whose equal values mark rows that are not independent; `"none"` says that all are.
    score
        The columns of ratings.
    """
    roles = {"truth": truth, "reader": reader, "modality": modality, "case": case}
    given: dict[str, Sequence[str]] = {
        role: [] if name is None else [name]
        for role, name in (roles | {"cluster": cluster}).items()
    }
    given["score"] = [score] if isinstance(score, str) else score
    stated = {name.casefold() for names in given.values() for name in names}
    with place(path):
        table = read_table(Path(path), after=BEGIN_DATA)
        if layout := _imrmc_layout(table):
            if stated - {INDEPENDENT}:
                raise ValueError("the columns of an iMRMC file are fixed, and cannot be chosen")
            return _imrmc(table, layout, positive)
        table = table.with_header().named_by(
            lambda name: name.casefold() in stated or any(r.fullmatch(name) for r in ROLES.values())
        )
        columns = Columns(table, given)
        where = f"the column {columns.names[columns.truth]!r}"
        present = _is_positive(table.labels(columns.truth), positive, where)
        return (_long if columns.of("reader", "modality") else _wide)(columns, present)


def _wide(columns: Columns, present: np.ndarray) -> Ratings:
    """A row for each case, and a column for each score."""
    names, scores, clusters = columns.names, columns.numeric, None
    remarks: list[str] = []
    if (column := columns.clusters(present)) is not None:
        clusters, remarks = _clusters(columns, column)
        factors, parts = columns.factors(clusters), columns.of("part")
        unknown = [k for k in factors if k not in parts]
        if unknown and "cluster" not in columns.chosen:
            raise _question(columns, column, unknown, f", give --cluster {names[column]!r}")
        scores = [k for k in scores if k not in factors]
    elif not columns.independent:
        texts = (k for k in columns.labels if k not in scores)
        if some := [
            k for k in texts if MANY_GROUPS <= groups(columns.codes(k, True)) < len(present)
        ]:
            remarks = [
                f"Rows are taken to be independent, though values recur in {columns.listed(some)}. "
                "If those are patients, name the column with --cluster."
            ]
    if not 0 < len(scores) <= MAX_MODALITIES:
        raise ValueError(
            f"there must be 1 to {MAX_MODALITIES} columns of scores, not {len(scores)}"
        )
    if columns.table.names:
        columns.table.columns([names[k] for k in scores])  # two of one name fail here
    values = columns.table.numbers(scores, infinite=True, missing=True).T
    rated = ~np.isnan(values).all(1) | np.isnan(values).all()  # R writes a spare column as NA
    scores, values = [k for k, kept in zip(scores, rated, strict=True) if kept], values[rated]
    ignored = [name for k, name in enumerate(names) if k != columns.truth and k not in scores]
    if clusters is not None and not remarks:
        clusters = None
    modalities = [names[k] for k in scores]
    return Ratings(present, values[:, None], modalities, [], ignored, clusters, remarks)


def _clusters(
    columns: Columns, column: int, rows: slice | np.ndarray = slice(None)
) -> tuple[np.ndarray, list[str]]:
    """The cluster of each of these rows, which are cases, and a remark if any of them share one."""
    if (empty := columns.table.labels(column, True) == "").any():
        raise ValueError(
            f"line {empty.idxmax()}: the column {columns.names[column]!r} is empty; fill it in, or "
            f"if the rows are independent, give --cluster {INDEPENDENT}"
        )
    codes = columns.codes(column)[rows]
    remark = (
        f"The {len(codes):,} cases form {groups(codes):,} clusters by the column "
        f"{columns.names[column]!r}, and the errors allow for that."
    )
    return codes, [remark] * (groups(codes) < len(codes))


def _question(columns: Columns, column: int, factors: list[int], otherwise: str) -> ValueError:
    return ValueError(
        f"each value of {columns.names[column]!r} has several rows, which differ in "
        f"{columns.listed(factors)}; say which column is which, with --reader and --modality (or "
        f"have them named modality and reader), or if they are parts of one patient{otherwise}"
    )


def _long(columns: Columns, present: np.ndarray) -> Ratings:
    """A row for each rating."""
    table, size = columns.table, len(present)
    reader, modality = (
        Factor(np.zeros(size, int), unnamed) if k is None else Factor.of(table.labels(k))
        for k, unnamed in ((columns.one("reader"), []), (columns.one("modality"), ["modality"]))
    )
    case, patient, factors = _cases(columns, combined(reader.codes, modality.codes), present)
    first = np.unique(case, return_index=True)[1]
    lines = table.cells.index.to_numpy()
    _check_truth(present, first[case], lines)
    scores = columns.of("score") or [k for k in columns.numeric if k not in factors]
    side_by_side = "score" in columns.chosen and not columns.of("modality")
    if not scores:
        raise ValueError("there is no column of scores")
    if len(scores) > 1 and not side_by_side:
        raise ValueError(
            "say which column has the scores, with --score, which may be repeated if each modality "
            f"has a column: {columns.listed(scores)}"
        )
    if (count := len(scores)) > 1:
        modality = Factor(np.arange(count).repeat(size), [columns.names[k] for k in scores])
        reader = reader._replace(codes=np.tile(reader.codes, count))
    values = table.numbers(scores, infinite=True, missing=True).T.ravel()
    rows = Rows(np.tile(lines, count), modality, reader, np.tile(case, count), values)
    clusters, remarks = (None, []) if patient is None else _clusters(columns, patient, first)
    ratings = rows.ratings(present[first], clusters if remarks else None)
    return replace(ratings, remarks=remarks + ratings.remarks)


def _cases(
    columns: Columns, reading: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, int | None, list[int]]:
    """Each row's case, the column of its patient, and other columns that tell cases apart."""
    patients = columns.of("cluster") or columns.of("patient")
    if not (ids := [*patients[:1], *columns.of("case")[:1]] or columns.of(*IDS, "row")[:1]):
        raise ValueError("say which column is the case, with --case")
    columns.one("case")
    case, size = combined(*map(columns.codes, ids)), len(reading)
    used: list[int] = []
    coarsest = None if columns.independent else ids[0]
    for k in columns.of("id", "image", "part"):  # such as a patient's lesions
        if k not in ids and groups(reading, case) < size:
            case, used = combined(case, columns.codes(k)), [*used, k]
    if groups(key := combined(reading, case)) < size:
        factors = columns.factors(key)
        if factors and "cluster" not in columns.chosen:
            raise _question(
                columns, ids[-1], factors, f", give --cluster {columns.names[ids[0]]!r}"
            )
        if factors or (patients and not columns.independent and not columns.of("case")):
            # Within a cluster, the errors do not depend on which rows are matched.
            turn = pd.Series(key).groupby(combined(key, present)).cumcount().to_numpy()
            case, used = combined(case, present, turn), used + factors
    return case, coarsest, used


def _check_truth(present: np.ndarray, first: np.ndarray, lines: np.ndarray) -> None:
    """`first` is the first row of each row's case."""
    if (torn := present != present[first]).any():
        row = torn.argmax()
        raise ValueError(f"lines {lines[first[row]]} and {lines[row]} give one case both truths")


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
        stray = labels.index[(codes == np.bincount(codes).argmin()).argmax()]
        raise ValueError(
            f"{where} must have two values to be the truth, and has: {listing}"
            + f"; the rarest is on line {stray}" * (len(shown) > 2)
        )
    usual = next((pair[1] for pair in CLASSES if set(pair) == set(values)), None)
    if (chosen := usual if positive is None else _canonical(positive)) not in values:
        problem = "is ambiguous" if positive is None else f"{positive!r} does not occur"
        raise ValueError(
            f"the positive class {problem}: {where} has the values {listing}; name the one that "
            "higher scores speak for, with --positive"
        )
    return (np.array(values) == chosen)[codes]


def _imrmc_layout(table: Table) -> list[int]:
    """The columns of the reader, case, modality and score, if the file has iMRMC's marker or is the
    R package's data frame saved as a table, with or without its row names."""
    filled = [k for k in range(table.cells.shape[1]) if any(table.labels(k, True))]
    marked = any(map(BEGIN_DATA.fullmatch, table.preamble.splitlines()))
    names = table.names or [""] * table.cells.shape[1]
    named = [[k for k in filled if ROLES[role].fullmatch(names[k])] for role in IMRMC]
    by_name, numbered_rows = all(named), len(filled) == 5 and not names[filled[0]]
    with_truth = any(map(ROLES["truth"].fullmatch, names))
    if with_truth and not (marked or by_name):
        return []
    if by_name or len(filled) == 4 or (numbered_rows and table.labels(filled[0], True).is_unique):
        layout = [found[0] for found in named] if by_name else filled[-4:]
        readers = {name.casefold() for name in table.labels(layout[0], True).unique()}
        if marked or "truth" in readers or ("-1" in readers and by_name and not with_truth):
            return layout
    if marked:
        raise ValueError("each row of an iMRMC file must be reader, case, modality, score")
    return []


def _imrmc(table: Table, layout: list[int], positive: str | None) -> Ratings:
    """The reader `truth`, or −1, gives the classes."""
    reader, case, modality, score = layout
    marked = table.labels(reader).str.casefold().isin(["truth", "-1"]).to_numpy()
    if not marked.any() or marked.all():
        raise ValueError("an iMRMC file needs ratings, and rows of the reader 'truth' or -1")
    known, rated = table.rows(marked), table.rows(~marked)
    present = _is_positive(known.labels(score), positive, "the score of the reader 'truth'")
    cases = numbered(pd.concat([known.labels(case), rated.labels(case)]))
    stated, cases = np.split(cases, [len(present)])
    first = np.unique(stated, return_index=True)[1]
    _check_truth(present, first[stated], known.cells.index.to_numpy())
    lines = rated.cells.index.to_numpy()
    if (unknown := cases >= len(first)).any():
        raise ValueError(f"line {lines[unknown.argmax()]} rates a case that has no truth")
    values = rated.numbers([score], infinite=True, missing=True)[:, 0]
    factors = Factor.of(rated.labels(modality)), Factor.of(rated.labels(reader))
    return Rows(lines, *factors, cases, values).ratings(present[first])
