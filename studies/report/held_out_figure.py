"""How a fitted population's observers do on real objects that the fit never saw."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from idealobs.models.patients.fitted import stored_folds
from idealobs.observers.fit_checks.held_out import MARGIN, Measured, held_out_auc, image_test
from idealobs.studies.refits import EXACT
from idealobs.studies.report import plots
from idealobs.studies.report.figures import MAX_PANELS, Picture, panels, picture
from idealobs.studies.report.rendering import short
from idealobs.studies.report.thickness_figure import first_point
from idealobs.studies.study import Study
from idealobs.studies.verdict import Findings, listed

CASES = (200, 4000)
type Row = list[tuple[float, float]]  # AUCs, each with the reach of its 95% interval


def held_out_pictures(study: Study, findings: Findings) -> Iterator[Picture]:
    yield from (_images if study.task.h0.space.field_of_view else _samples)(study, findings)


def _reach(estimate: Measured) -> tuple[float, float]:
    return estimate.auc, estimate.se * stdtrit(max(len(estimate.influence) - 1, 1), 0.975)


def _images(study: Study, findings: Findings) -> Iterator[Picture]:
    rows, observers = {}, sorted(study.chosen.values(), key=lambda own: not own.exact)
    for system in list(study.systems)[:MAX_PANELS]:
        tests = (image_test(own, study.source(system)) for own in observers)
        if test := next(filter(None, tests), None):
            rows[short(system)] = [*map(_reach, [*test[:2], *(r.theirs for r in test.rivals[:1])])]
    if rows:
        labels = ["the fit's own draws", "held-out images", "sample Hotelling, held-out images"]
        caption = (
            "The fields were fitted again without each fifth of the images, and their observer "
            "rated that fifth. The bars are 95% intervals. A study that fails this test is refused."
        )
        yield _picture(rows, labels, caption)


def _samples(study: Study, findings: Findings) -> Iterator[Picture]:
    sources = [findings.group(name) for name in ("population", "population_h1")]
    fitted = study.task.background, study.task.h1
    folds = [stored_folds(s, p) if s else [] for s, p in zip(sources, fitted, strict=True)]
    if not any(folds):
        return
    first = findings.summary
    for axis, index in first_point(findings.results).items():
        first = first[first[axis] == findings.results.to_dataset()[axis].values[index]]
    exact = first[first["observer"].isin(EXACT)].nlargest(MAX_PANELS, "auc")
    rows, cases = {}, int(np.clip(study.cases, *CASES))
    observers = study.of_size(cases).in_passing().chosen
    for system, observer, auc, se in exact[["system", "observer", "auc", "auc_se"]].to_numpy():
        real = held_out_auc(observers[observer], study.source(system), folds, cases)
        rows[f"{short(system)} {observer}".strip()] = [(auc, 1.96 * se), _reach(real)]
    if not rows:
        return
    unit = next(s.attrs["groups"] for s, own in zip(sources, folds, strict=True) if own and s)
    apart = [k for k, (a, b) in rows.items() if abs(a[0] - b[0]) > MARGIN + np.hypot(a[1], b[1])]
    caption = (
        f"Each result, beside the AUC on real held-out {unit} of an observer whose population was "
        f"fitted without them. The bars are 95% intervals, with whole {unit} as the units. "
    ) + (
        f"The two differ for {listed(apart)}, so there the fit does not carry over to new {unit}."
        if apart
        else f"The two agree, to within {MARGIN} beyond those intervals."
    )
    yield _picture(rows, ["the fit's own draws", f"held-out {unit}"], caption)


def _picture(rows: dict[str, Row], labels: list[str], caption: str) -> Picture:
    figure, (axes,) = panels(1, 1.3 + 0.45 * len(rows))
    colours = "0.15", *plots.CLASS_COLOURS[::-1]
    for k, column in enumerate(zip(*rows.values(), strict=False)):
        auc, reach = np.transpose(column)
        place, bars = np.arange(len(rows)) + 0.2 * k, np.minimum(reach, [auc, 1 - auc])
        axes.errorbar(auc, place, xerr=bars, fmt="o", ms=4, color=colours[k], label=labels[k])
    axes.set_yticks(np.arange(len(rows)) + 0.1, list(rows))
    axes.set(xlabel="AUC", ylim=(len(rows) - 0.3, -0.5))
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=3)
    return picture("Test of the fit", figure, caption)
