"""Reading and fitting users' data, and ROC analysis beside scikit-learn's."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import ROOT, commands, header, row, seconds


def write_inputs(folder: Path) -> None:
    import pandas as pd
    import pydicom
    from scipy import ndimage

    from idealobs.models.patients.torso import torso_slice

    rng = np.random.default_rng(5)
    for count in 100, 1_000_000:
        truth = rng.integers(2, size=count)
        table = {"truth": truth, "a": rng.normal(truth), "b": rng.normal(truth).round(1)}
        pd.DataFrame(table).to_csv(folder / f"{count}.csv", index=False, float_format="%.6g")
    for count, side in (100, 32), (2000, 128):
        spot = np.exp(-((np.indices((side, side)) - side / 2) ** 2).sum(0) / 8)
        for name, signal in ("absent", 0), ("present", 0.4 * spot):
            np.save(
                folder / f"{name}{count}",
                (rng.normal(size=(count, side, side)) + signal).astype("f4"),
            )
    study = (ROOT / "studies" / "builtin" / "dual-energy.toml").read_text()
    for patients in 3, 100:
        (folder / f"ct{patients}").mkdir()
        for patient in range(patients):
            data, hu = pydicom.Dataset(), ndimage.zoom(torso_slice(rng), 512 / 250, order=1)
            data.set_pixel_data((hu + 1024).clip(0).astype(np.uint16), "MONOCHROME2", 12)
            data.update({"Modality": "CT", "PixelSpacing": [0.98, 0.98], "PatientID": str(patient)})
            data.update(
                {
                    "RescaleSlope": 1,
                    "RescaleIntercept": -1024,
                    "SOPClassUID": pydicom.uid.CTImageStorage,
                }
            )
            data.save_as(folder / f"ct{patients}" / f"{patient}.dcm", enforce_file_format=True)
        series = f'model = "ct-series"\nfolder = "ct{patients}"\n#'
        (folder / f"ct{patients}.toml").write_text(
            study.replace('model = "gaussian-mixture"\nfile', series)
        )


def library() -> None:
    from sklearn.metrics import roc_auc_score

    from idealobs.observers import roc

    header(
        "cases", "`roc`, with its variance, ms", "scikit-learn's AUC alone, ms", "difference in AUC"
    )
    for count in 1000, 2_000_000:
        truth = np.arange(count) % 2
        ratings = np.random.default_rng(0).normal(truth)
        ours, theirs = partial(roc, ratings, truth), partial(roc_auc_score, truth, ratings)
        row(
            f"{count:,}",
            *(f"{1e3 * seconds(f):.2f}" for f in (ours, theirs)),
            f"{abs(ours().auc - theirs()):.0e}",
        )


if __name__ == "__main__" and sys.argv[1:]:
    write_inputs(Path(sys.argv[1]))
elif __name__ == "__main__":
    with TemporaryDirectory() as name:
        subprocess.run([sys.executable, __file__, name], check=True)
        at = Path(name).joinpath
        jobs = {
            "`spectrum`": ("spectrum", ROOT / "tests" / "reference" / "spectral" / "120.csv"),
            "`roc`, 100 cases": ("roc", at("100.csv")),
            "`roc`, 1,000,000 cases of two scores": ("roc", at("1000000.csv")),
            "`images`, 2 × 100 of 32 × 32": ("images", at("absent100.npy"), at("present100.npy")),
            "`images`, 2 × 2,000 of 128 × 128": (
                "images",
                at("absent2000.npy"),
                at("present2000.npy"),
            ),
            "`run` on 3 patients' DICOM, first ever": ("run", at("ct3.toml"), "--out", at("a")),
            "`run` on 100 patients' DICOM": ("run", at("ct100.toml"), "--out", at("b")),
        }
        commands("command on your own data", Path(name), jobs)
    library()
