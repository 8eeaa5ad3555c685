"""Tomography, and the clustered lumpy background."""

from functools import partial

import numpy as np
from timing import header, once, peak_mb, row, seconds


def tomography() -> None:
    from idealobs.inference import FieldEvidence
    from idealobs.models import (
        GaussianSignal,
        LogTransmission,
        PowerLaw,
        Projector,
        Task,
        Transmission,
        simulate,
    )

    header(
        "tomography",
        "pixels a side, views",
        "first case, s",
        "ms a further case",
        "largest error",
        "peak MB",
    )
    for label, sd, noise, side, views, pairs in [
        ("One field, Gaussian noise", 0.002, LogTransmission, 64, 64, 100),
        ("One field, Gaussian noise", 0.002, LogTransmission, 256, 256, 20),
        ("Two fields, Gaussian noise", [0.002, 0.0025], LogTransmission, 64, 64, 32),
        ("One field, Poisson noise", 0.002, Transmission, 16, 16, 100),
        ("One field, Poisson noise", 0.002, Transmission, 64, 64, 32),
    ]:
        signal = GaussianSignal(width=side / 50 + 0.5, magnitude=0.003, center=[side / 3, side / 2])
        task = Task.detection(PowerLaw(size=side, mean=0.02, sd=sd), signal)
        system = Projector(
            views=views, pixel_mm=128 / side, noise=noise(photons=2e5, electronic_sd=5)
        )
        y = simulate(task, system, pairs, seed=8).y
        ready, score = once(partial(FieldEvidence, task, system))
        ready += once(partial(score, y[:1]))[0]
        elapsed, tree = once(partial(score, y))
        error = tree["evidence"]["error"].max().item()
        row(
            label,
            f"{side}, {views}",
            f"{ready:.1f}",
            f"{1e3 * elapsed / len(y):.2f}",
            f"{error:.2g}",
            peak_mb(),
        )


def clustered() -> None:
    import naive_images as naive

    from idealobs.models import ClusteredLumpy

    header("clustered lumpy background", "ms an image", "every blob at every pixel, ms", "ratio")
    for model in ClusteredLumpy(size=64, mean_clusters=40), ClusteredLumpy():
        ours = seconds(partial(model.examples, 128), 1) / 128
        theirs = once(
            partial(
                naive.clustered_lumpy, model, naive.random_clusters(model, np.random.default_rng(0))
            )
        )[0]
        row(
            "{} × {}".format(*model.size),
            f"{1e3 * ours:.2f}",
            f"{1e3 * theirs:.0f}",
            f"{theirs / ours:.0f}",
        )


if __name__ == "__main__":
    tomography()
    clustered()
