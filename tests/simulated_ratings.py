"""Reader studies, clustered ratings and correlated slices whose true AUCs are known."""

import numpy as np
from scipy import ndimage, signal
from scipy.special import ndtr

from idealobs.observers import ReaderStudy, Region, Stacks

# Roe and Metz's variances of the case, case × modality, case × reader and residual terms, and of
# the reader and reader × modality terms, at a separation of 1.5.
STRUCTURES = {
    "HL": (0.3, 0.3, 0.2, 0.2, 0.0055),
    "LL": (0.1, 0.1, 0.2, 0.6, 0.0055),
    "HH": (0.3, 0.3, 0.2, 0.2, 0.03),
    "LH": (0.1, 0.1, 0.2, 0.6, 0.03),
}


def roe_metz(rng, readers, structure="HH", cases=50, gaps="none", shift=0.0):
    """Two modalities that differ by `shift`, with so many `cases` in each class."""
    truth = np.repeat([0, 1], cases)
    *of_cases, of_readers = np.sqrt(STRUCTURES[structure])
    shapes = [(1, 1), (2, 1), (1, readers), (2, readers)]
    ratings = sum(rng.normal(0, s, (*n, 2 * cases)) for s, n in zip(of_cases, shapes, strict=True))
    ratings += sum(rng.normal(0, of_readers, (n, readers, 2))[..., truth] for n in (1, 2))
    ratings += truth * (1.5 + np.array([shift, 0])[:, None, None])
    if gaps in ("ratings", "both"):
        ratings[rng.random(ratings.shape) < 0.2] = np.nan
    if gaps in ("reader", "both"):
        ratings[1, 0] = np.nan
    return ratings, truth


def rejections(studies, *design, seed=0, **options):
    rng = np.random.default_rng(seed)
    drawn = (ReaderStudy.of(*roe_metz(rng, *design, **options)) for _ in range(studies))
    return np.mean([study.difference().p < 0.05 for study in drawn])


def cluster_coverage(studies, patients, correlation, uneven=False, mixed=False):
    """With five rows a patient, or from 1 to about 20; `mixed` patients have both classes."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(studies):
        patient = np.repeat(np.arange(patients), rng.geometric(0.2, patients) if uneven else 5)
        truth = (np.arange(len(patient)) if mixed else patient) % 2
        shared = rng.normal(0, correlation**0.5, patients)[patient]
        ratings = shared + rng.normal(truth, (1 - correlation) ** 0.5)
        auc = ReaderStudy.of([[ratings]], truth, patient, "delong").mean()
        low, high = auc.auc_interval(patients // 2)
        hits.append(low <= ndtr(0.5**0.5) <= high)
    return np.mean(hits)


def slices(rng, count, correlation, kind="blur", side=8):
    """Two stacks of unit noise. Neighbours correlate through a Gaussian blur along the stack, or
    with a `tail` that falls exponentially."""
    noise = rng.normal(size=(2, count + 160, side, side))
    if kind == "tail":
        noise = signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise, axis=1)
    elif correlation:
        width = (-4 * np.log(correlation)) ** -0.5
        scale = np.linalg.norm(ndimage.gaussian_filter1d(np.eye(81)[40], width))
        noise = ndimage.gaussian_filter1d(noise, width, axis=1) / scale
    return noise[:, 120:-40]


def slice_coverage(studies, count, correlation, kind="blur", contrast=0.35, observer="npw"):
    """Of the returned template's true AUC, among the stacks that are not refused; and their
    share."""
    rng, hits = np.random.default_rng(0), []
    disk = contrast * (np.hypot(*np.indices((8, 8)) - 4) < 2.5)
    for _ in range(studies):
        absent, present = slices(rng, count, correlation, kind)
        try:
            stacks = Stacks.split(absent, present + disk, [Region(4, 4, 8)])
        except ValueError:
            continue
        curve, template, _ = stacks.test(observer)
        low, high = curve.interval()
        hits.append(
            low <= ndtr(np.vdot(template, disk) / np.linalg.norm(template) / 2**0.5) <= high
        )
    return np.mean(hits or np.nan), len(hits) / studies
