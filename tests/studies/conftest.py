import signal

import numpy as np
import pydicom
import pytest


@pytest.fixture
def hearing_ctrl_c():
    """A `preexec_fn`. A shell's background job ignores Ctrl-C, and its children inherit that."""
    return lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def ct_file(tmp_path):
    """Writes a DICOM slice of a fat-covered disk with a bone in it."""

    def write(name="slice.dcm", size=1, bone=700, **tags):
        row, column = (np.indices((100, 120)) - 55) / size
        hu = np.select(
            [np.hypot(row - 9, column) < 6, np.hypot(row, column) < 32, np.hypot(row, column) < 40],
            [bone, 40, -100],
            -1000,
        )
        data = pydicom.Dataset()
        data.set_pixel_data(((hu + 1024) // 2).astype(np.uint16), "MONOCHROME2", 12)
        data.SOPClassUID = pydicom.uid.CTImageStorage
        data.update(
            {
                "Modality": "CT",
                "PixelSpacing": [3, 2.5],
                "RescaleSlope": 2,
                "RescaleIntercept": -1024,
            }
            | {"PatientName": "SECRET^NAME", "PatientID": "SECRET-ID"}
            | tags
        )
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        data.save_as(path, enforce_file_format=True)
        return path

    return write
