import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scans import ALUMINIUM, reduced, sites_and_scan, small_task

from idealobs.models import Bowtie, CtScan, Cylinder, Dose, Exposure, Lesion, Task, Torso
from idealobs.models._core.random_streams import NUMPY, drawer
from idealobs.models.xray.attenuation import linear_attenuation

PAIR = [Exposure(kvp=kvp, filters_mm=ALUMINIUM, mas=0.5) for kvp in (80, 120)]
EVERYTHING = {
    "bowtie": Bowtie(centre_mm=1, edge_mm=12, body_mm=110),
    "modulation": 0.6,
    "scatter_to_primary": 3,
    "focal_spot_mm": 2,
    "aperture": 0.8,
}


@pytest.mark.parametrize(
    "settings",
    [
        {"acquisition": "kv-switching", "detector": {"model": "energy-integrating"}},
        {"acquisition": "dual-source", "cross_scatter_to_primary": 2},
    ],
)
def test_the_arrays_are_the_graph(settings):
    task = small_task(diameter_mm=[100, 60], grid_mm=4)
    scanner = task.bind(reduced(exposures=PAIR, views=12, **EVERYTHING, **settings))
    _, scan = sites_and_scan(task, scanner)
    with pm.Model():
        sums = scanner.mean(pt.constant(scan.patient.maps.astype(float))).eval(mode=NUMPY)
    mean = scan.mean(scan.thickness)
    assert mean.shape == scanner.shape
    drawn = scanner.distribution(pt.constant(scan.patient.maps[None].astype(float)))
    y = drawer(drawn)(np.random.default_rng(0))[0]
    assert abs(y / mean - 1).max() < 0.05
    first = [sums[..., k] for k in range(sums.shape[-1]) if np.allclose(sums[..., k], mean[..., 0])]
    second = [
        sums[..., k] for k in range(sums.shape[-1]) if np.allclose(sums[..., k], mean[..., 1])
    ]
    assert first and second


def test_a_ray_follows_beer_and_lambert_through_the_bowtie():
    line = {"energy_kev": [60.0], "photons": [1.0]}
    bowtie = Bowtie(fan_angle_rad=[-0.1, 0, 0.1], layers_mm={"Cu": [1, 0.2, 0.6]})
    scanner = reduced(exposures=[Exposure(spectrum=line, photons=1e4)], bowtie=bowtie, views=8)
    _, scan = sites_and_scan(small_task(diameter_mm=100), scanner)
    gamma = scan.fan.fan_angles
    chord = 2 * np.sqrt(np.maximum(50**2 - (595 * np.sin(gamma)) ** 2, 0))
    copper = np.interp(gamma, [-0.1, 0, 0.1], [0.8, 0, 0.4])
    water_mu, copper_mu = (linear_attenuation(m, np.array([60.0])) for m in ("water", "Cu"))
    expected = 1e4 * np.exp(-water_mu * chord - copper_mu * copper)
    smooth = abs(chord - 15) > 14.9
    assert scan.mean(scan.thickness)[3, smooth, 0] == pytest.approx(expected[smooth], rel=0.01)


def central_rays(diameter_mm, **settings):
    line = {"energy_kev": [70.0], "photons": [1.0], "bin_kev": 1}
    scanner = CtScan(exposures=[Exposure(spectrum=line, photons=1e6)], channel_mm=0.8, **settings)
    _, scan = sites_and_scan(small_task(diameter_mm=diameter_mm, grid_mm=1), scanner)
    beta = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return scan.beams[0].sums(scan.thickness_at(beta, 0.0), beta, 0.0)[0][:, 0]


def test_scatter_is_as_stated_at_300_mm_and_grows_with_the_patient():
    ratios = [
        central_rays(d, scatter_to_primary=0.2) / central_rays(d) - 1 for d in (200, 300, 400)
    ]
    small, standard, large = np.mean(ratios, 1)
    assert standard == pytest.approx(0.2, rel=0.03)
    assert 3 * small < standard < large / 3


def test_modulation_keeps_the_mean_current_and_can_even_out_the_views():
    plain, modulated = (central_rays([300, 200], modulation=m) for m in (0, 1))
    assert (modulated / plain).mean() == pytest.approx(1)
    assert plain.max() > 6 * plain.min()
    assert modulated.max() < 1.06 * modulated.min()


def test_modulation_stays_within_the_tubes_limit():
    exposure = Exposure(kvp=100, filters_mm=ALUMINIUM, mas=200)
    scanner = CtScan(exposures=[exposure], modulation=1, max_ma=260)
    _, scan = sites_and_scan(small_task(diameter_mm=[300, 200], grid_mm=4), scanner)
    assert scan.beams[0].current.mean() == pytest.approx(1)
    assert scan.beams[0].current.max() == pytest.approx(1.3, rel=1e-3)


def test_mas_becomes_photons_by_the_rays_area_and_views():
    exposure = Exposure(kvp=100, filters_mm=ALUMINIUM, mas=90)
    scanner = reduced(exposures=[exposure], slice_mm=2, aperture=0.5, source_to_isocentre_mm=500)
    fluence = 90 * exposure.output.photons.sum() * 4
    assert scanner.ray.beams[0].photons.sum() == pytest.approx(fluence * 2 * 1.0 / scanner.views)
    assert scanner.mas == pytest.approx([90])


def test_priors_reach_the_graph():
    task = small_task(diameter_mm=[100, 60], grid_mm=10)
    with pm.Model() as model:
        strength, edge = pm.Beta("strength", 2, 2), pm.LogNormal("edge", 2, 0.1)
        scanner = reduced(views=8, modulation=strength, bowtie=Bowtie(edge_mm=edge, body_mm=110))
        maps = task.h0.slice_sites().slices[0].maps.astype(float)
        mean = task.bind(scanner).mean(pt.constant(maps))
    known = task.bind(reduced(views=8, modulation=0.9, bowtie=Bowtie(edge_mm=9, body_mm=110)))
    _, scan = sites_and_scan(task, known)
    found = mean.eval({model["strength"]: 0.9, model["edge"]: 9.0}, mode=NUMPY)
    assert found == pytest.approx(scan.mean(scan.thickness))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": 30}, "patient 1 is wider than the fan.*10[01] mm.*60 mm"),
        ({"channels": 400}, "the limit is 70°"),
        ({"acquisition": "kv-switching"}, "two or more exposures"),
        ({"acquisition": "dual-source"}, "two exposures"),
        ({"cross_scatter_to_primary": 1}, "dual-source"),
        ({"source_to_detector_mm": 500}, "must be more than"),
        ({"views": 10_000, "channels": 1000, "channel_mm": 0.5}, "at most"),
        ({"bowtie": {"centre_mm": 2}}, "give either edge_mm"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        small_task(diameter_mm=100).bind(reduced(**settings))


def test_a_graph_with_modulation_needs_one_slice():
    lesion = Lesion(diameter_mm=6, places=1, adds_mg_ml={"iodine": 1})
    task = Task.detection(Torso(patients=2, grid_mm=10), lesion)
    scanner = task.bind(reduced(channel_mm=8, modulation=0.5))
    with pytest.raises(ValueError, match="one slice"):
        task.model(scanner, np.ones(scanner.shape))


@pytest.mark.slow
def test_a_budget_is_shared_in_ctdi_and_the_tube_can_refuse_it():
    lesion = Lesion(diameter_mm=6, at_mm=[0, 0], adds_mg_ml={"iodine": 1})
    task = Task.detection(Cylinder(diameter_mm=100), lesion)
    low, high = (e.giving() for e in PAIR)
    scanner = CtScan(exposures=[low.giving(dose_share=0.25), high], bowtie=Bowtie(edge_mm=30))
    spent = Dose(ctdi_vol_mgy=8).spend(task, scanner)
    assert [row["ctdi_vol_mgy"] for row in spent.costs(32)] == pytest.approx([2, 6])
    spent.check_tube()
    head = Dose(ctdi_vol_mgy=8, phantom_cm=16).spend(task, scanner)
    assert (spent.mas / head.mas > 1.6).all()
    with pytest.raises(ValueError, match="tube cannot give this dose"):
        Dose(ctdi_vol_mgy=800).spend(task, scanner).check_tube()
