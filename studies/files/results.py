"""`results.nc` and `summary.csv`."""

import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import xarray as xr

from idealobs.studies.errors import place
from idealobs.studies.results import FORMAT_VERSION

RESULTS = "results.nc"


def write_results(results: xr.DataTree, path: Path) -> None:
    # Python writes the bytes, so that a full disk is an ordinary error and not one inside HDF5.
    # Under a Dask client, xarray would ask its scheduler for a lock that nothing here needs.
    dask = sys.modules.get("dask")
    with dask.config.set(scheduler="synchronous") if dask else nullcontext():
        path.write_bytes(results.to_netcdf(engine="h5netcdf"))


def open_results(path: Path) -> xr.DataTree:
    """Without reading the arrays yet."""
    with place(path):
        path.stat()
        results = xr.open_datatree(path, engine="h5netcdf")
        if (found := results.attrs.get("format_version")) != FORMAT_VERSION:
            results.close()
            raise ValueError(f"its format version is {found}; this idealobs reads {FORMAT_VERSION}")
        return results


def read_results(path: Path | str) -> xr.DataTree:
    """The results of a run, a sweep or a search.

    Parameters
    ----------
    path
        A `results.nc`, or the folder that holds one.
    """
    path = Path(path)
    with open_results(path / RESULTS if path.is_dir() else path) as results:
        return results.load()


def write_summary(summary: pd.DataFrame, path: Path) -> None:
    """A name that a spreadsheet would run as a formula gets an apostrophe in front."""
    names = summary["system"].str.replace(r"^(?=\s*[=+\-@])", "'", regex=True)
    summary.assign(system=names).to_csv(path, index=False, float_format="%.10g")
