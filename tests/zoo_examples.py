"""A small example of every entry of the zoo. The contract tests and the manual's table use them."""

import jax.numpy as jnp
import numpy as np
import pymc as pm
from scipy import sparse, stats

from idealobs.models import CtImage, Task
from idealobs.models.zoo import ZOO, entry_class

VARIABLES = ("water", "iodine")
ROW, COLUMN = np.indices((100, 100)) - 49.5
BODY = np.where(np.hypot(ROW, COLUMN) < 40, np.where(np.hypot(ROW - 9, COLUMN) < 9, 600, 30), -1000)
SCAN = [CtImage(hu=BODY, pixel_mm=(2, 2))]
TEXTURES = (
    np.random.default_rng(0).normal(3, 0.1, (20, 8, 8)) * np.repeat([1, 2], 10)[:, None, None]
)
HOLES = {"hole_mm": 1.5, "length_mm": 25, "septa_mm": 0.2}
CAMERA = {"collimator": {"model": "parallel-hole", **HOLES}, "pixel_mm": 4}
ORBIT = {**CAMERA, "views": 3, "radius_mm": 40}
FIT = {"rays": 2000, "mixture_components": 3}


def unit_normal(x):
    return stats.norm.logpdf(x).sum(-1)


EXAMPLES = {
    "object": {
        "normal": {
            "variables": VARIABLES,
            "mean": [4, 0],
            "covariance": [[25, 0.02], [0.02, 1e-4]],
        },
        "gaussian-mixture": {
            "variables": VARIABLES,
            "weights": [0.7, 0.3],
            "means": [[3, 0], [60, 0.05]],
            "covariances": [[[16, 0.02], [0.02, 1e-4]], [[400, -0.1], [-0.1, 4e-4]]],
        },
        "torso": {"patients": 2, "rays": 2000, "mixture_components": 3},
        "ct-slice": {
            "image": CtImage(hu=BODY, pixel_mm=(2, 2)),
            "rays": 2000,
            "mixture_components": 3,
        },
        "ct-series": {"images": SCAN * 3, **FIT},
        "ct-volume": {"file": BODY, "pixel_mm": 2, **FIT},
        "cylinder": {
            "diameter_mm": 100,
            "texture": {"sd_mg_ml": {"water": 10, "iodine": 0.3}, "scale_mm": 5},
            "grid_mm": 4,
        },
        "slices": {
            "materials": ["water"],
            "slices": [
                {
                    "maps": 1.0 * (BODY[..., None] > 0),
                    "region": BODY == 30,
                    "pixel_mm": 1,
                    "covariance": [[1e-4]],
                    "scale_mm": 5,
                }
            ],
            "grid_mm": 4,
        },
        "ct-pairs": {
            "low": [CtImage(hu=np.where(BODY > 0, 1.3 * BODY, BODY), pixel_mm=(2, 2))],
            "high": SCAN,
            "energies_kev": (60, 100),
            **FIT,
        },
        "material-maps": {
            "maps": {"water": 1.0 * (BODY > 0), "iodine": 1e-5 * BODY.clip(0)},
            "pixel_mm": 2,
            **FIT,
        },
        "samples": {
            "variables": VARIABLES,
            "values": np.random.default_rng(0).normal([20, 0], [9, 0.01], (200, 2)),
        },
        "pymc": {"variables": VARIABLES, "function": lambda: pm.Gamma("x", 2, 1, shape=2)},
        "black-box": {
            "log_density": unit_normal,
            "sampler": lambda rng, n: rng.normal(size=(n, 2)),
        },
        "clustered-lumpy": {"size": 8, "mean_clusters": 3, "mean_blobs": 3, "cluster_sd": 2},
        "flat": {"size": 8, "level": 3},
        "images": {"images": TEXTURES},
        "power-law": {"size": 8, "mean": 3, "sd": 0.1},
        "learned-fields": {"images": TEXTURES, "mixture_components": 2},
        "fields": {
            "weights": [1],
            "means": np.ones((1, 8, 8)),
            "spectra": np.full((1, 8, 5), 0.01),
        },
        "flow": {"variables": VARIABLES, "values": TEXTURES.reshape(-1, 2), "steps": 20},
        "saved-flow": {
            "variables": VARIABLES,
            "centre": [9, 0],
            "scale": [1, 1],
            "weights": np.zeros(4344),
        },
        "generator": {"function": lambda z: 3 + jnp.outer(jnp.tanh(z), jnp.ones(8)), "latent": 8},
        "lumpy": {"size": 8, "mean_lumps": 2, "lump_width": 2, "lump_magnitude": 1},
    },
    "signal": {
        "gaussian": {"width": 1, "magnitude": 0.5, "center": [4, 4]},
        "disk-2d": {"radius": 1.5, "magnitude": 0.5, "center": [4, 4]},
        "ellipse": {"half_axes": [2, 1], "angle_deg": 30, "magnitude": 0.5, "center": [4, 4]},
        "array": {"values": [[0.5, 1], [0, 0.5]], "center": [4, 4]},
        "random-spot": {"centers": [[2, 2], [5, 5]], "widths": 1, "magnitudes": [0.5, 1]},
        "lesion": {"diameter_mm": 8, "places": 1, "adds_mg_ml": {"iodine": 1}},
        "known": {"amounts": {"iodine": 0.02, "water": 3}},
        "normal": {"variable": "water", "mean": 5, "sd": 4},
        "disk": {"material": "iodine", "diameter_mm": 20, "concentration_mg_ml": 2},
    },
    "collimator": {"parallel-hole": HOLES, "pinhole": {"hole_mm": 4, "focal_length_mm": 100}},
    "processing": {
        "function": {"function": np.tanh},
        **{name: {} for name in ("fbp", "least-squares", "mlem", "median", "round")},
        "smooth": {"width": 1},
        "total-variation": {"weight": 0.5},
    },
    "estimate": {
        "location": {"radius_px": 1},
        "amount": {"variable": "iodine", "utility": "window", "margin": 0.01},
    },
    "channels": {
        **{name: {} for name in ("svd", "krylov", "pls", "laguerre-gauss", "gabor", "dog")},
        "matrix": {"matrix": np.eye(64)[:3]},
    },
    "stage": {
        "gain": {"factor": 2},
        "matrix": {"matrix": [[1, 30], [1, -5], [0, 1]]},
        "gaussian-spread": {"width": 1, "magnitude": 2},
        "parallel-beam": {"views": 3},
        "operator": {"matrix": sparse.eye_array(10, 64)},
        "collimated-projection": ORBIT,
        "coils": {"coils": 2},
        "coil-fourier": {"mask": np.eye(8)},
        "fourier": {"mask": np.eye(8)},
        "beer-lambert": {"energy_kev": [40, 80]},
    },
    "noise": {
        "gaussian": {"sd": 0.5},
        "poisson": {},
        "laplace": {"sd": 0.5},
        "poisson-gaussian": {"sd": 0.5, "gain": 0.2},
        "transmission": {"photons": 1e3, "electronic_sd": 2},
        "log-transmission": {"photons": 1e4, "electronic_sd": 2},
    },
    "detector": {
        "semiconductor": {"dead_time_ns": 20, "pixels_a_ray": 16, "electronic_noise_kev": 2},
        "scintillator": {
            "sensor_mm": {"GOS": 1.4},
            "electronic_noise_kev": 100,
            "optical_swank": 0.95,
        },
        "photon-counting": {"sensor_mm": {"CdTe": 1.6}, "resolution_fwhm_kev": 8},
        "energy-integrating": {
            "layers": [
                {"sensor_mm": {"ZnSe": 1}},
                {"sensor_mm": {"GOS": 2}, "filters_mm": {"Cu": 0.1}},
            ],
            "electronic_noise_kev": 100,
        },
    },
    "observer": {name: {} for name in ZOO["observer"]} | {"learned": {"effort": 0.01}},
    "system": {
        "ct-scan": {
            "views": 8,
            "channels": 12,
            "channel_mm": 10,
            "acquisition": "dual-source",
            "exposures": [{"kvp": kvp, "mas": 0.01} for kvp in (80, 100)],
        },
        "planar-camera": {**CAMERA, "seconds": 500, "distance_mm": 100, "depth_mm": 50, "size": 8},
        "spect": {**ORBIT, "seconds": 500, "size": 8},
        "mri": {"coils": 2, "acceleration": 2, "noise": {"model": "gaussian", "sd": 1}, "size": 8},
        "processed": {
            "system": {"model": "gaussian-blur", "width": 1, "magnitude": 9, "size": 8}
            | {"noise": {"model": "poisson"}},
            "processing": [{"model": "median"}],
        },
        "pipeline": {
            "stages": [{"model": "gaussian-spread", "width": 0.7}, {"model": "fourier"}],
            "noise": {"model": "gaussian", "sd": 0.2},
        },
        "gaussian-blur": {"width": 1, "magnitude": 9, "noise": {"model": "poisson"}, "size": 8},
        "pymc": {"function": lambda x: pm.StudentT("y", 4, mu=x[0], shape=3)},
        "black-box": {
            "log_density": lambda y, x: unit_normal(y - x[:, :1]),
            "sampler": lambda rng, x: rng.normal(x[:, :1], size=(len(x), 3)),
        },
        "projector": {
            "views": 3,
            "noise": {"model": "log-transmission", "photons": 1e4},
            "size": 8,
            "pixel_mm": 0.1,
        },
        "operator": {
            "matrix": sparse.eye_array(10, 64),
            "noise": {"model": "gaussian", "sd": 1},
            "size": 8,
        },
        "linear": {"matrix": [[1, 30], [1, -5], [0, 1]], "noise_sd": 0.4},
        "spectral": {
            "exposures": [
                {"kvp": 80, "filters_mm": {"Al": 2.5}, "photons": 300},
                {"kvp": 120, "filters_mm": {"Al": 2.5}, "photons": 1e5, "thresholds_kev": [20, 60]},
            ]
        },
    },
}


# What an entry is held to the contract with, if a small ray or image does not suit it.
BESIDE = {}
for key in ("object", "flat"), ("noise", "laplace"):  # nothing random, and a density with a kink
    BESIDE[key] = lambda: {
        "task": Task.detection(example("object", "flat"), example("signal", "random-spot"))
    }
BESIDE["detector", "semiconductor"] = lambda: {
    "system": entry_class("system", "spectral")(
        exposures=[
            {"kvp": 60, "filters_mm": {"Al": 2}, "photons": 1e4, "thresholds_kev": [20, 40]}
        ],
        view_ms=0.3,
    )
}


def _scanned():
    from scans import reduced, small_task

    task = small_task(diameter_mm=100, grid_mm=4, texture=EXAMPLES["object"]["cylinder"]["texture"])
    return {"task": task, "system": reduced(views=8, channels=12, channel_mm=12, grid_mm=4)}


BESIDE |= {
    ("object", "cylinder"): _scanned,
    ("object", "slices"): _scanned,
    ("signal", "lesion"): _scanned,
    ("system", "ct-scan"): lambda: {"task": _scanned()["task"]},
}


def beside(kind, name):
    return BESIDE.get((kind, name), dict)()


def example(kind, name):
    return entry_class(kind, name)(**EXAMPLES[kind][name])
