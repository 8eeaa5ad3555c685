"""What the chains share: the choice of a ladder's temperatures, and the published chain's moves."""

import numpy as np

from idealobs.inference.lumpy.kernel import SWAPS_REFUSED, Ladder
from idealobs.models.objects.lumpy import LAST_SLOT
from idealobs.models.scene import Scene

HOTTEST = 8.0  # a lump's SNR² on the last rung, where lumps come and go freely
RUNG_SPACING = 1.4  # in log β, times √lumps
PLAIN_JUMP_CHANCE = 0.2  # that a step of Kupinski's chain proposes a birth or a death
PLAIN_STEP = 0.1  # the SD of its moves, in a lump's SDs


def guessed_lumps(scene: Scene, y: np.ndarray) -> float:
    """From the image's flux, trusted as far as the noise allows."""
    flux = (scene.mean_background - scene.level).sum() / scene.mean_lumps
    trust = 1 / (1 + scene.noise_variance.sum() / flux**2 / scene.mean_lumps)
    guess = scene.mean_lumps + trust * ((y - scene.level).sum() / flux - scene.mean_lumps)
    return min(max(guess, 1), scene.slots)


def first_ladder(scene: Scene, lumps: float) -> tuple[np.ndarray, float]:
    """Each rung's β, and a lump's SNR²."""
    lump = scene.lump_peak * np.outer(
        *(scene.profiles(k, np.array([n / 2])) for k, n in enumerate(scene.shape))
    )
    snr2 = (lump**2 / scene.noise.variance(scene.level + lump + 1e-12)).sum()
    span = np.log(max(snr2 / HOTTEST, 2))
    rungs = 1 + int(np.ceil(span * np.sqrt(lumps) / RUNG_SPACING))
    return np.exp(-np.linspace(0, span, rungs)), snr2


def check_slots(sufficed: bool) -> None:
    if not sufficed:
        raise ValueError(f"{LAST_SLOT}; check the image's scale and the offset")


def respace(ladder: Ladder, step: np.ndarray, sweeps: int, damping: float) -> None:
    """Move the rungs so that swaps are equally easy, each with its new `step` and its balance."""
    barrier = np.zeros(len(step))
    barrier[1:] = np.cumsum(ladder.tallies[:-1, SWAPS_REFUSED] / (sweeps / 2) + damping)
    at = np.arange(len(step)) * (barrier[-1] / max(len(step) - 1, 1))
    ladder.step[:] = np.exp(np.interp(at, barrier, np.log(step)))
    ladder.beta[:] = np.exp(np.interp(at, barrier, np.log(ladder.beta)))
    if np.isfinite(ladder.balance[0]):
        ladder.balance[:] = np.interp(at, barrier, ladder.balance)
