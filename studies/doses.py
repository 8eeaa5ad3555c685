"""What each X-ray protocol costs."""

import xarray as xr

from idealobs.models.xray.dose import dosed_patients
from idealobs.studies.study import Study


def dose_table(study: Study) -> xr.Dataset | None:
    """A row for each exposure of each spectral system. An amount that cannot be known is NaN."""
    rows = [
        {"protocol": name, "number": number, **cost}
        for name, ray in study.rays.items()
        for number, cost in enumerate(ray.costs(dosed_patients(study.task)), 1)
    ]
    columns = {key: ("exposure", [row[key] for row in rows]) for key in (rows[0] if rows else ())}
    return xr.Dataset(columns) if rows else None
