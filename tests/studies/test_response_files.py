import h5py
import numpy as np
import pytest
from scipy import io, sparse

from idealobs.studies.files.xray import read_response

INCIDENT, RECORDED = np.array([40.0, 60]), np.array([20.0, 40, 60])
CHANCE = np.array([[0.4, 0.8, 0], [0.3, 0.3, 0.7]])
XCIST = {"Evec0": INCIDENT[None], "Dvec0": RECORDED[:, None], "res_mat": CHANCE}
WHOLE = [[[2, 0, 0], [0, 1, 0]], [[1, 1, 0], [0, 0, 1]]]
COVARIANCE = np.array(
    [
        np.cov(np.transpose(k), aweights=[p, 1 - p], ddof=0)
        for k, p in zip(WHOLE, (0.2, 0.3), strict=True)
    ]
)


def as_version_7_3(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({name: array.T for name, array in arrays.items()})


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("r.mat", io.savemat),
        (
            "r.MAT",
            lambda path, a: io.savemat(path, a | {"note": "CZT"}, False, do_compression=True),
        ),
        ("r.mat", lambda path, a: io.savemat(path, a | {"res_mat": sparse.csc_array(CHANCE)})),
        ("r.mat", as_version_7_3),
        ("r.npz", lambda path, arrays: np.savez(path, **arrays)),
    ],
)
@pytest.mark.parametrize("more", [{}, {"covariance": COVARIANCE}])
def test_named_arrays_are_read(tmp_path, name, save, more):
    save(tmp_path / name, XCIST | more)
    response = read_response(tmp_path / name)
    np.testing.assert_array_equal(response.chance, CHANCE)
    np.testing.assert_array_equal(response.recorded_kev, RECORDED)
    np.testing.assert_array_equal(response.covariance, more.get("covariance"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"R": CHANCE, "Evec0": INCIDENT}, r"needs Dvec0 \(or recorded_kev\) and res_mat.*has R"),
        (XCIST | {"cov_mat": COVARIANCE}, "name it covariance"),
        (XCIST | {"res_mat": CHANCE.T}, "a row for each incident"),
        (XCIST | {"res_mat": 100 * CHANCE}, "gives 130 counts"),
        (XCIST | {"big": sparse.csc_array((10**4, 10**4))}, "over 50,000,000 numbers"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, arrays, message):
    io.savemat(tmp_path / "r.mat", arrays)
    with pytest.raises(ValueError, match=message):
        read_response(tmp_path / "r.mat")


@pytest.mark.parametrize("name", ["r.mat", "r.npz"])
def test_a_damaged_file_is_refused(tmp_path, name):
    path = tmp_path / name
    io.savemat(path, XCIST, do_compression=True) if "mat" in name else np.savez(path, **XCIST)
    whole = path.read_bytes()
    for damaged in *(whole[:end] for end in range(0, len(whole) - 1, 7)), b"20,40\n" * 50:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=name):
            read_response(path)
