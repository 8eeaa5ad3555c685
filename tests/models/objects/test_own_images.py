"""A user's own objects: used as they are, and never shared between training and testing."""

import cloudpickle
import numpy as np
import pytest
from scipy import ndimage

from idealobs.models import GaussianSignal, Images, Task
from idealobs.models.objects import stack
from idealobs.models.simulation import Simulator

RNG = np.random.default_rng(0)
STACK = RNG.normal(size=(40, 8, 8))
SPOT = GaussianSignal(width=1, magnitude=1, center=[4, 4])
PURPOSES = "", "validation", "training"


def drawn(population, purpose, count=600):
    simulator = Simulator(Task.detection(population, SPOT), [], 0, purpose)
    return simulator.draw(1, 0, count).background, simulator.groups(1, 0, count)


def numbers(population, images, purpose):
    found, groups = drawn(population, purpose)
    matches = (found[:, None] == images).all((2, 3))
    assert matches.any(1).all()
    return matches.argmax(1), groups


def test_objects_are_used_as_they_are_and_no_two_purposes_share_one():
    found = [numbers(Images(images=STACK), STACK, purpose) for purpose in PURPOSES]
    assert [sorted(set(own)) for own, _ in found] == [
        [*range(20, 40)],
        [*range(16, 20)],
        [*range(16)],
    ]
    np.testing.assert_array_equal(*found[0])
    assert (Images(images=STACK).examples(99)[:, None] == STACK[:16]).all((2, 3)).any(1).all()


@pytest.mark.parametrize("as_volumes", [False, True])
def test_a_patient_is_on_one_side_and_counts_once(as_volumes):
    patient = np.arange(40) // 4 if as_volumes else RNG.permutation(40) // 4
    given = {"images": STACK, "patients": [f"p{k}" for k in patient]}
    population = Images(**({"images": np.split(STACK, 10)} if as_volumes else given))
    found = [numbers(population, STACK, purpose) for purpose in PURPOSES]
    sides = [set(patient[own]) for own, _ in found]
    assert list(map(len, sides)) == [5, 1, 4] and len(set.union(*sides)) == 10
    np.testing.assert_array_equal(patient[found[0][0]], found[0][1])


def test_a_copy_of_a_test_image_does_not_train():
    images = STACK.copy()
    images[3] = images[30]
    for purpose in PURPOSES[1:]:
        assert not (drawn(Images(images=images), purpose)[0] == images[30]).all((1, 2)).any()


def test_slices_that_are_alike_get_a_gap_and_count_in_slabs():
    volume = ndimage.gaussian_filter(RNG.normal(size=(120, 16, 16)), (2, 1, 1))
    # Their correlation is exp(−k² / 16), which falls below 0.1 after 6 slices.
    (tested, groups), (trained, _) = (
        numbers(Images(images=volume), volume, p) for p in PURPOSES[:2]
    )
    assert tested.min() - trained.max() - 1 in (5, 6, 7)
    assert len(set(groups)) in (4, 5)
    assert max(stack.dependent_run(RNG.normal(size=(60, 8, 8)) + STACK[0]) for _ in range(20)) == 0


def test_patches_of_labelled_slabs_match_a_plain_loop():
    volume = RNG.integers(1, 3, (12, 40, 30), np.uint8)
    volume[:5, :, :8] = 0
    keys = {"axis": 1, "slices": (2, 37), "thickness": 3, "binning": 2, "scale": 10, "patch": 5}
    population = Images(images=volume, labels={1: 0.5, 2: 0.75}, **keys)
    values = np.array([np.nan, 5, 7.5])[volume]
    expected = [
        values[2 * i : 2 * i + 10, k : k + 3, 2 * j : 2 * j + 10]
        .reshape(5, 2, 3, 5, 2)
        .mean((1, 2, 4))
        for k in range(19, 36)
        for i in range(2)
        for j in range(11)
    ]
    gaps = abs(drawn(population, "", 100)[0][:, None] - np.array(expected)).max((2, 3))
    assert (np.nanmin(gaps, 1) < 1e-5).all()


def test_a_frame_crops_and_pads_about_the_centre():
    found = drawn(Images(images=STACK, frame=(12, 6)), "", 5)[0]
    assert not found[:, [0, 1, 10, 11]].any()
    assert (abs(found[:, None, 2:10] - STACK[:, :, 1:7]).max((2, 3)).min(1) < 1e-6).all()


def test_a_mapped_stack_stays_on_the_disk(tmp_path, monkeypatch):
    np.save(tmp_path / "big.npy", RNG.normal(size=(300, 32, 32)))
    population = Images(images=np.load(tmp_path / "big.npy", "r"))
    assert all(isinstance(own, np.memmap) for own in population._stacks)
    monkeypatch.setattr(stack, "MAX_SENT_MB", 1)
    sent = cloudpickle.dumps(population)
    assert len(sent) < 20_000
    np.testing.assert_array_equal(cloudpickle.loads(sent).examples(3), population.examples(3))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"images": STACK[:7]}, "7 images are too few"),
        ({"images": STACK[[0] * 20]}, "0 different ones"),
        ({"images": STACK, "gap": 12}, "within 12 places"),
        ({"images": np.where(STACK > 3, np.nan, STACK)}, "contains NaN"),
        ({"images": STACK, "patch": 9}, "does not fit"),
        ({"images": STACK, "patch": 8, "above": 0}, "no patch"),
        ({"images": STACK, "patients": [1, 2]}, "a name for each image"),
        ({"images": STACK, "slices": (5, 40)}, "not within a stack of 40"),
        ({"images": np.rint(STACK), "labels": {0: 1}}, "no value for"),
        ({"images": [STACK, STACK[:, 1:]]}, "differ in size"),
        ({"images": np.zeros((8, 600, 4))}, "limit of 512"),
    ],
)
def test_what_cannot_be_used_is_refused(keys, words):
    with pytest.raises(ValueError, match=words):
        Images(**keys)


def test_two_classes_cannot_put_one_patient_on_both_sides():
    names = [str(k // 4) for k in range(40)]
    first, second = Images(images=STACK, patients=names), Images(images=STACK + 1, patients=names)
    assert len(Task(first, second).finite) == 2
    with pytest.raises(ValueError, match="train in one class and test in the other"):
        Simulator(Task(first, Images(images=STACK[4:] + 1, patients=names[4:])), [], 0)
