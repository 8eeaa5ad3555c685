"""Plots on given Matplotlib axes, shared by the report and the notebooks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from scipy.special import chdtri

from idealobs.models.components import Components
from idealobs.models.spectra import Spectrum
from idealobs.observers.auc import Roc

CLASS_COLOURS = ("#0072B2", "#D55E00")


def plot_roc(axes: Axes, curves: Mapping[str, Roc]) -> None:
    lines = []
    for curve in curves.values():
        points = curve.curve(300)
        lines += axes.plot(points["fpf"], points["tpf"], linewidth=1.4)
    axes.plot([0, 1], [0, 1], color="0.7", linestyle=":", linewidth=1)
    axes.set(xlabel="false-positive fraction", ylabel="true-positive fraction")
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    labels = [f"{name}: {curve.auc:.3f}" for name, curve in curves.items()]
    axes.legend(lines, labels, loc="lower right", title="AUC", frameon=False)


def histogram_bins(*log_lrs: np.ndarray, count: int = 70) -> np.ndarray:
    """Bins over the central 98% of each set of values."""
    finite = [values[np.isfinite(values)] for values in log_lrs]
    ends = [np.quantile(values, [0.01, 0.99]) for values in finite if len(values)]
    return np.histogram_bin_edges(np.ravel(ends), count)


def plot_histograms(axes: Axes, log_lr: np.ndarray, truth: np.ndarray, bins: np.ndarray) -> None:
    for hypothesis, colour in enumerate(CLASS_COLOURS):
        values = log_lr[truth == hypothesis]
        density = np.histogram(values, bins)[0] / len(values) / np.diff(bins)
        axes.stairs(density, bins, fill=True, color=colour, alpha=0.5, label=f"H{hypothesis}")
    axes.set(xlabel="log likelihood ratio", ylabel="density")


def plot_spectra(axes: Axes, spectra: Mapping[str, Spectrum]) -> None:
    lines = []
    for spectrum in spectra.values():
        energy, single = spectrum.energy_kev, len(spectrum.energy_kev) == 1
        widths = 1 if single else np.gradient(energy)
        lines += axes.plot(energy, spectrum.photons / widths, "o" if single else "-", linewidth=1.2)
    axes.set(xlabel="energy (keV)", ylabel="photons per keV")
    axes.ticklabel_format(axis="y", scilimits=(0, 4))
    labels = [f"{name}, mean {s.mean_energy_kev:.1f} keV" for name, s in spectra.items()]
    axes.legend(lines, labels, frameon=False, fontsize="small")


def plot_ellipse(axes: Axes, mean: np.ndarray, covariance: np.ndarray, **style: Any) -> None:
    """The region that holds 95% of a bivariate normal."""
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(chdtri(2, 0.05) * variances)
    angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
    axes.add_patch(Ellipse((mean[0], mean[1]), width, height, angle=angle, fill=False, **style))
    axes.autoscale_view()


def plot_components(axes: Axes, parts: Components) -> None:
    """Each component's 95% ellipse, in the first two variables."""
    for mean, covariance in zip(parts.means, parts.covariances, strict=True):
        plot_ellipse(axes, mean[:2], covariance[:2, :2], color="0.15", linewidth=0.7, zorder=3)
