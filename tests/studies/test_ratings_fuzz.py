"""Any file of ratings gives a result or a one-line error."""

import dis
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from idealobs.studies import read_ratings
from idealobs.studies.errors import explain
from idealobs.studies.report.analysis import of_ratings

EXAMPLES = int(os.environ.get("IDEALOBS_FUZZ_EXAMPLES", "60"))
NAMES = ["reader", "case", "modality", "truth", "score", "patient", "lesion", "id", "who", "a", ""]
CELLS = st.sampled_from(
    [
        *NAMES,
        *[
            "0",
            "1",
            "-1",
            "2",
            "0.5",
            "1,5",
            "inf",
            "-inf",
            "1e999",
            "NA",
            "nan",
            "r1",
            "r2",
            "(mean)",
            "#",
            "#1",
            '"',
            "²",
            "٣",
            "yes",
        ],
    ]
) | st.text(max_size=4)


def rows_of(layout):
    long = [
        [f"r{r}", str(c), "AB"[m], str(c % 2), str((c * 7 + r * 3 + m) % 5 + c % 2), f"p{c // 2}"]
        for m in range(2)
        for r in range(3)
        for c in range(6)
    ]
    if layout == "imrmc":
        known = [["truth", str(c), "truth", str(c % 2)] for c in range(6)]
        return [["BEGIN DATA:"], *known, *([*row[:3], row[4]] for row in long)]
    if layout == "wide":
        return [["truth", "a", "patient", "b"], *([*row[3:], row[1]] for row in long[:12])]
    return [row[: 5 + (layout == "patients")] for row in [NAMES[:6], *long]]


@st.composite
def files(draw):
    rows = rows_of(draw(st.sampled_from(["imrmc", "wide", "long", "patients"])))
    for _ in range(draw(st.integers(0, 4))):
        k = draw(st.just(0) | st.integers(0, len(rows) - 1))
        column = draw(st.integers(0, 6))
        match draw(st.integers(0, 5)):
            case 0 | 1:
                rows[k][column : column + 1] = [draw(CELLS)]
            case 2:
                rows = rows[:k] + rows[k + draw(st.integers(1, 40)) :] or [[""]]
            case 3:
                rows.insert(k, list(draw(st.sampled_from(rows))))
            case 4:
                rows = [row[:column] + row[column + 1 :] for row in rows]
            case 5:
                cell = draw(CELLS)
                rows[k + 1 :] = [[*row[:column], cell, *row[column + 1 :]] for row in rows[k + 1 :]]
    separator = draw(st.sampled_from([",", ";", "\t", ", ", " "]))
    return "\n".join(map(separator.join, rows)).encode()


@pytest.mark.filterwarnings("error")
@given(
    st.one_of(*[files() for _ in range(9)], st.binary(max_size=60)),
    st.dictionaries(
        st.sampled_from(["truth", "reader", "modality", "case", "cluster", "score"]),
        st.sampled_from([*NAMES, "none", "1", "5", "0"]),
        max_size=2,
    )
    | st.just({}),
    st.sampled_from(
        [
            (None, "jackknife", []),
            (None, "one-shot", []),
            ("readers", "delong", []),
            ("cases", "jackknife", []),
            (None, "jackknife", [(4, 50)]),
        ]
    ),
)
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=EXAMPLES,
    suppress_health_check=list(HealthCheck),
)
def test_any_file_gives_a_result_or_one_line(tmp_path, data, roles, options):
    (tmp_path / "r.csv").write_bytes(data)
    try:
        ratings = read_ratings(tmp_path / "r.csv", **roles)
        analysis = of_ratings(ratings, *options, 0.05)
    except ValueError as error:
        assert "\n" not in explain(error)
        while error.__cause__ and type(error.__cause__) is ValueError:
            error = error.__cause__
        trace = error.__traceback__
        while trace.tb_next:
            trace = trace.tb_next
        # The message is ours, and not a library's about something that we let through.
        assert trace.tb_frame.f_globals["__name__"].startswith("idealobs")
        assert trace.tb_frame.f_code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]
        return
    aucs, pairs = analysis.aucs, analysis.differences
    assert (aucs["low"] <= aucs["auc"] + 1e-12).all() and (
        aucs["auc"] <= aucs["high"] + 1e-12
    ).all()
    assert np.isfinite(aucs["se"]).all() and pairs["p"].between(0, 1).all()
    assert analysis.power is None or analysis.power["power"].between(0, 1).all()
