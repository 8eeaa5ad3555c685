"""What a study of scans found, and its answer in a sentence."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.studies.scan.population import leading_observer
from idealobs.studies.scan.summary import scan_differences, summarise_scans
from idealobs.studies.summary import of_scans
from idealobs.studies.verdict import SIGNIFICANCE, Findings, listed

FEW_PATIENTS = 5


def findings_of(results: xr.DataTree) -> Findings:
    return (ScanFindings if of_scans(results) else Findings)(results)


@dataclass(frozen=True, eq=False)
class ScanFindings(Findings):
    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise_scans(self.results)

    @property
    def observer(self) -> str:
        return leading_observer(self.summary["observer"])

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The leading observer's rows, best first."""
        rows = self.summary[self.summary["observer"] == self.observer]
        return rows.sort_values("detectability", ascending=False, kind="stable")

    @cached_property
    def pairs(self) -> pd.DataFrame:
        swept = self.summary.attrs["swept"]
        return pd.DataFrame() if swept else scan_differences(self.results, self.observer)

    @cached_property
    def by_texture(self) -> pd.DataFrame:
        """d′ of each scanner (rows, best first) at each multiple of the texture's SD."""
        if (curves := self.group("curves")) is None:
            return pd.DataFrame()
        points = curves.to_dataframe().query("varied == 'texture'")
        table = points.pivot(index="scanner", columns="factor", values="pooled")
        return table if table.empty else table.loc[self.ranked["system"]]

    @property
    def verdict(self) -> str:
        best, name = self.ranked.iloc[0], f"{self.observer} d′"
        if axes := self.summary.attrs["swept"]:
            point = ", ".join(f"{axis} = {best[axis]:g}" for axis in axes)
            return (
                f"The {name} runs from {self.ranked['detectability'].min():.3g} to "
                f"{best['detectability']:.3g}, and is highest at {point}, for {best['system']}."
            )
        if self.group("search"):
            return self._search_verdict()
        value = f"{name} {best['detectability']:.3g}, AUC {best['auc']:.3f}"
        if len(self.ranked) == 1:
            return f"{best['system']} is the only scanner ({value})."
        own = self.pairs[self.pairs["better"] == best["system"]]
        if rivals := list(own["worse"][~(own["p"] < SIGNIFICANCE)]):
            return (
                f"No scanner is clearly best: {best['system']} scores highest ({value}), but its "
                f"lead over {listed(rivals)} is within the errors."
            )
        others = [f"{row.system} ({row.detectability:.3g})" for row in self.ranked[1:].itertuples()]
        return f"{best['system']} is best ({value}), ahead of {listed(others)}."

    def _search_verdict(self) -> str:
        search, rows = self.results["search"], self.ranked.set_index("system")
        column = "worst_size" if search.attrs["worst_size"] else "detectability"
        start, best = rows[column][["start", "best"]]
        point = ", ".join(f"{k} = {value:g}" for k, value in search["best"].to_series().items())
        whose = "for the worst patient size " * search.attrs["worst_size"]
        return (
            f"The best design found has {point}. Its {self.observer} d′ {whose}is {best:.3g}, "
            f"against {start:.3g} at the start, in the patients that it was chosen on."
        )

    @property
    def cautions(self) -> list[str]:
        """What a reader must be told of the patients, the errors and the texture."""
        first, notes = self.summary.iloc[0], []
        if (count := first["patient_count"]) == 1 and first["sampled"]:
            notes.append(
                f"There is one patient, so the errors cover only the choice of {first['sampled']}, "
                "and say nothing of other patients."
            )
        elif 1 < count < FEW_PATIENTS:
            notes.append(
                f"There are only {count} patients, so the intervals are wide and rough. To narrow "
                "them, add patients rather than slices or places."
            )
        for row in self.summary[self.summary["over_tolerance"] > 0][:3].itertuples():
            notes.append(
                f"{row.system}, {row.observer}: at {row.over_tolerance} site(s) the error in d′ is "
                f"above {row.tolerance:.1%}, and up to {row.max_error:.1%}."
            )
        if len(self.by_texture) > 1:
            notes.append(self._texture_note())
        return notes + self._places_note()

    def _places_note(self) -> list[str]:
        """Whoever gives a folder of scans may expect all of it to be used, or an organ found."""
        population = self.results["population"]
        stated = json.loads(self.results.attrs["study"])
        if "files" not in population.attrs or stated["signal"].get("at_mm"):
            return []
        return [
            f"The study takes {population.sizes['section']} of the slices that were read, and puts "
            f"the lesion at {self.summary['site_count'].iloc[0]} random place(s) in "
            f"{population.attrs['about']}. The keys slices_a_patient, places and mask change that."
        ]

    def _texture_note(self) -> str:
        moved = [
            f"at {factor:g} times the texture it becomes {', '.join(d.index[order])}"
            for factor, d in self.by_texture.items()
            if (np.diff(order := np.argsort(-d.to_numpy(), stable=True)) < 0).any()
        ]
        if moved:
            return f"The ranking depends on the texture: {'; '.join(moved)}."
        return "The ranking is the same at a quarter and at four times the texture."
