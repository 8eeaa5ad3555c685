"""Scans that are small enough to simulate in thousands, or to solve with dense matrices."""

from idealobs.models import CtScan, Cylinder, Exposure, Lesion, Task
from idealobs.models.patients.slices import slice_sites

ALUMINIUM = {"Al": 4}


def reduced(**settings):
    exposures = [Exposure(kvp=100, filters_mm=ALUMINIUM, photons=2e4)]
    usual = {"exposures": exposures, "views": 90, "channels": 60, "channel_mm": 2}
    return CtScan(**usual | settings)


def small_task(lesion=None, **cylinder):
    usual = {"diameter_mm": 8, "at_mm": [10, -6], "adds_mg_ml": {"iodine": 0.5}}
    return Task.detection(Cylinder(**cylinder), Lesion(**usual | (lesion or {})))


def sites_and_scan(task, scanner):
    whole = slice_sites(task)
    return whole.sites, task.bind(scanner).scan_of(whole.slices[0], whole.materials)
