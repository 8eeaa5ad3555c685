"""Plots on given Matplotlib axes, shared by the report and the notebooks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.patches import Ellipse
from scipy.special import chdtri

from idealobs.models.objects.components import Components
from idealobs.models.xray.tube import Spectrum
from idealobs.observers.statistics.roc import Roc

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are users' text
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
CLASS_COLOURS = ("#0072B2", "#D55E00")


def plot_roc(axes: Axes, curves: Mapping[str, Roc], area: str = "AUC") -> None:
    lines = []
    for curve in curves.values():
        points = curve.curve(300)
        lines += axes.plot(points["fpf"], points["tpf"], linewidth=1.4)
    if area == "AUC":
        axes.plot([0, 1], [0, 1], color="0.7", linestyle=":", linewidth=1)
    axes.set(xlabel="false-positive fraction", ylabel="true-positive fraction")
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    labels = [f"{name}: {curve.auc:.3f}" for name, curve in curves.items()]
    axes.legend(
        lines,
        labels,
        loc="lower right" if area == "AUC" else "best",
        title=area,
        frameon=False,
        fontsize="small" if len(curves) > 5 else None,
    )


def histogram_bins(*log_lrs: np.ndarray) -> Any:
    """Bins over the central 98% of each set of values."""
    finite = [values[np.isfinite(values)] for values in log_lrs]
    ends = [np.quantile(values, [0.01, 0.99]) for values in finite if len(values)]
    return np.histogram_bin_edges(np.ravel(ends), int(np.clip(len(log_lrs[0]) ** 0.5, 5, 70)))


def plot_histograms(axes: Axes, log_lr: np.ndarray, truth: np.ndarray, bins: np.ndarray) -> None:
    for hypothesis, colour in enumerate(CLASS_COLOURS):
        values = log_lr[truth == hypothesis]
        density = np.histogram(values, bins)[0] / len(values) / np.diff(bins)
        axes.stairs(density, bins, fill=True, color=colour, alpha=0.5, label=f"H{hypothesis}")
    axes.set(xlabel="log likelihood ratio", ylabel="density")
    axes.locator_params(axis="x", nbins=4)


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


def plot_channels(panels: Sequence[Axes], channels: np.ndarray) -> None:
    for axes, channel in zip(panels, channels, strict=False):
        axes.imshow(channel, cmap="RdBu_r", norm=CenteredNorm())
        axes.set_axis_off()


def plot_consistency(left: Axes, right: Axes, checks: Mapping[str, xr.Dataset]) -> None:
    """Each observer's `consistency_checks`: M₀(β) on the left, and the moment gap on the right."""
    lines = []
    for check in checks.values():
        lines += left.plot(check["beta"], check["m0"].clip(max=10), linewidth=1.2)
        right.plot(check["cases"], check["moment_gap"].clip(-1e6, 1e6), linewidth=1.2)
    for axes in left, right:
        axes.axhline(1, color="0.6", linestyle=":", linewidth=1)
    left.set(xlabel="β", ylabel="M₀(β), the mean of Λ^β under H0", ylim=(0, 1.6))
    right.set(xlabel="cases in each class", ylabel="⟨Λ⟩₁ − var₀(Λ)", yscale="symlog")
    right.yaxis.set_major_formatter("{x:g}")
    left.figure.legend(
        lines, checks, frameon=False, fontsize="small", loc="outside lower center", ncols=3
    )


def plot_history(axes: Axes, history: xr.Dataset) -> None:
    """A chain's draws of the background-known log ratio, and its running estimate of the log LR."""
    axes.plot(history["draws"], history["log_ratio"], color="0.7", linewidth=0.5, label="draws")
    axes.plot(history["draws"], history["running"], color=CLASS_COLOURS[1], label="estimate")
    axes.set(xlabel="draws kept", ylabel="log ratio")
    axes.ticklabel_format(axis="x", scilimits=(0, 4))
