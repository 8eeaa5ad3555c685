"""Figures of the detectors and the dose that the tests bound and the benchmark reports."""

from itertools import combinations

import numpy as np
import pulse_train
from scipy.special import logsumexp

from idealobs import models as m
from idealobs.models.xray.attenuation import mass_attenuation
from idealobs.models.xray.ctdi import Setup, rod_doses

CDTE_BINS, SILICON_BINS = [20, 35, 50, 65, 80], [5, 10, 20, 35, 50, 60, 70, 85]
TRAINS = {  # the detector, the same design for the pulse train, and thresholds
    "perfect": (m.PhotonCounting(), None, [20, 50, 70, 90]),
    "CdTe": (m.Semiconductor(), pulse_train.CDTE, CDTE_BINS),
    "CZT": (m.Semiconductor(sensor="CZT"), pulse_train.CZT, CDTE_BINS),
    "Si": (m.Semiconductor(sensor="Si"), pulse_train.SILICON, SILICON_BINS),
}


def behind(water_mm, kvp=120, **filters_mm):
    return m.Exposure(kvp=kvp, filters_mm={"Al": 7, "water": water_mm, **filters_mm}).output


def train_gaps(name, load, pile_up, views, beam=None, library=400_000):
    """The largest errors of a mean and of a covariance, against the pulse train."""
    (detector, design, bins), beam = TRAINS[name], beam or behind(200)
    bins = [kev for kev in bins if kev < beam.energy_kev[-1] - 15]
    detector = detector.changed(pile_up=pile_up)
    gaps = pulse_train.compared(detector, design, beam, bins, load, views, library)
    return tuple(abs(gap).max() for gap in gaps)


def fisher(detector, beam, thresholds_kev, materials, merge=None):
    """For each photon that arrives. `merge` is a matrix that combines the bins."""
    bins = None if thresholds_kev is None else np.array(thresholds_kev, float)
    readout, photons = detector.readout(beam, bins), beam.scaled_to(1e6).photons
    mu = np.array([mass_attenuation(name, beam.energy_kev) for name in materials])
    sums, changes = readout.weights @ photons, -mu * photons @ readout.weights.T
    if merge is None:
        return readout.information(sums, changes) / 1e6
    slopes, covariance = readout.slope(sums, changes) @ merge.mT, readout.covariance(sums)
    return slopes @ np.linalg.solve(merge @ covariance @ merge.mT, slopes.mT) / 1e6


def perfect_fisher(beam, materials):
    mu = np.array([mass_attenuation(name, beam.energy_kev) for name in materials])
    return mu * beam.scaled_to(1).photons @ mu.T


def as_table(detector, covariance):
    """A semiconductor's own pulses, as a user's response."""
    pulses = detector.pulses(behind(0), np.array([20.0]))
    kev, chance = pulses.heights_kev, pulses.singles.sum(0)
    stated = pulses.pairs + chance[..., None] * (np.eye(len(kev)) - chance[:, None])
    table = {"incident_kev": kev, "recorded_kev": kev, "chance": chance}
    return m.PhotonCounting(response=table | {"covariance": stated if covariance else None})


def without_covariance(name):
    """The DQE from a sensor's means alone over its true one: for detecting water and iodine, and
    for measuring iodine."""
    (detector, _, bins), dqes = TRAINS[name], []
    for covariance in False, True:
        matrix = fisher(as_table(detector, covariance), behind(200), bins, ("water", "iodine"))
        dqes.append(np.r_[matrix.diagonal(), 1 / np.linalg.inv(matrix)[1, 1]])
    return dqes[0] / dqes[1]


def small_pixels():
    """CdTe of 0.25 mm against 1 mm: the ratios of the noise in iodine, and in the best
    monoenergetic image."""
    beam, pair, sds = behind(200), ("water", "iodine"), []
    mu = np.array([mass_attenuation(name, np.arange(40.0, 140)) for name in pair])
    for pitch_mm in 0.25, 1:
        bound = np.linalg.inv(fisher(m.Semiconductor(pitch_mm=pitch_mm), beam, CDTE_BINS, pair))
        sds.append(np.sqrt([bound[1, 1], ((bound @ mu * mu).sum(0) / mu[0] ** 2).min()]))
    return sds[0] / sds[1]


def cdte_over_silicon(cdte=TRAINS["CdTe"][0]):
    """The ratios of their DQEs behind 300 mm, with bins of 5 keV: for detecting water, bone and
    iodine, and for measuring bone and iodine in water."""
    beam, materials, dqes = behind(300), ("water", "bone", "iodine"), []
    for detector, lowest in (cdte, 20), (TRAINS["Si"][0], 5):
        matrix = fisher(detector, beam, np.arange(lowest, 115, 5), materials)
        measuring = [1 / np.linalg.inv(matrix[np.ix_([0, k], [0, k])])[1, 1] for k in (1, 2)]
        dqes.append(np.r_[matrix.diagonal(), measuring])
    return np.split(dqes[0] / dqes[1], [3])


def further_windows():
    """CdTe, measuring bone in water: the share of 24 windows' gain over the best two that the best
    three give, and the best four."""
    edges, best = np.arange(20, 116, 4), []
    for inner in 1, 2, 3, 23:
        cuts = np.array([*combinations(range(1, 24), inner)])
        window = (np.arange(24) >= cuts[..., None]).sum(1)
        merge = 1.0 * (window[:, None] == np.arange(inner + 1)[:, None])
        matrices = fisher(m.Semiconductor(), behind(200), edges, ("water", "bone"), merge)
        best.append((1 / np.linalg.inv(matrices)[:, 1, 1]).max())
    return (np.array(best[1:3]) - best[0]) / (best[3] - best[0])


def law_error(counts, detector=TRAINS["CdTe"][0], bins=(20, 50)):
    """The RMS error of a log likelihood ratio whose SD is near 1, with so many counts in the
    faintest bin. The exact law adds Poisson numbers of photons that leave each pair of counts."""
    beam = behind(200)
    readout = detector.readout(beam, np.array(bins, float))
    photons = beam.photons * counts / readout.mean(readout.weights @ beam.photons).min()
    iodine = mass_attenuation("iodine", beam.energy_kev)
    step = fisher(detector, beam, bins, ["iodine"])[0, 0] ** -0.5 * photons.sum() ** -0.5
    y = np.moveaxis(np.indices((size := int(6 * counts + 60),) * 2), 0, -1) * 1.0
    u, v = np.exp(-2j * np.pi * y.T / size).mT
    exact, stated = [], []
    for arriving in photons, photons * np.exp(-step * iodine):
        sums = readout.weights @ arriving
        (a, b), ((aa, ab), (_, bb)) = readout.mean(sums), readout.covariance(sums)
        rates = 2 * a - aa - ab, 2 * b - bb - ab, (aa - a) / 2, ab, (bb - b) / 2
        terms = zip(rates, (u, v, u * u, u * v, v * v), strict=True)
        chances = np.fft.ifft2(np.exp(sum(rate * (wave - 1) for rate, wave in terms))).real
        exact.append(np.log(chances.clip(1e-16)))
        stated.append(readout.log_p(y, sums))
    usual = (either := logsumexp(exact, 0)) > np.log(1e-10)
    gaps = (np.diff(exact, axis=0) - np.diff(stated, axis=0))[0]
    return np.sqrt(np.average(gaps[usual] ** 2, weights=np.exp(either[usual])))


def tg195(folder, beam, collimation_mm):
    """Ours and the published eV a photon, in the central rod and a peripheral one. The source is
    isotropic, within a flat window at the axis."""
    table = np.genfromtxt(folder / "tg195_case4_2_eV_per_photon.csv", str, delimiter=",")
    published = dict(zip(table[0], table[1], strict=True))
    rows = np.loadtxt(folder / "tg195_120kvp.csv", delimiter=",", skiprows=1)
    energy_kev, photons = rows.T if beam == "120kvp" else ([56.4], [1])
    half_fan, half_cone = np.arctan(np.array([320, collimation_mm]) / 2 / 600)
    steradians = 4 * np.arcsin(np.sin(half_fan) * np.sin(half_cone))

    def window(angles, _):
        return (np.cos(angles) * (abs(angles) < half_fan))[:, None]

    spectrum = m.Spectrum(energy_kev=energy_kev, photons=photons).scaled_to(1000 / steradians)
    ours = rod_doses(Setup(320, 3000, 600, collimation_mm), spectrum, window).absorbed_kev
    rods = "centre", "periphery"
    return ours, np.array([float(published[f"{beam}_{collimation_mm}mm_{rod}"]) for rod in rods])
