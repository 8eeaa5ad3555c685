"""Image files: whole ones are read as other libraries read them, and the others are refused."""

import gzip
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from idealobs.studies import read_stack
from idealobs.studies.files.images import read_volume

FILES = Path(__file__).parents[1] / "faults" / "files"
PLAIN = FILES.parent / "populations" / "plain.dcm"
STACK = np.random.default_rng(0).integers(-1000, 3000, (5, 6, 7), dtype=np.int16)
HEADER = "NDims = 3\nDimSize = 7 6 5\nElementType = MET_SHORT\n"


def itk(path, compressed=False):
    sitk.WriteImage(sitk.GetImageFromArray(STACK), path, compressed)


def dicom(path, syntax=None, bare=False):
    data = pydicom.Dataset()
    data.SOPClassUID, data.Modality = pydicom.uid.EnhancedCTImageStorage, "CT"
    data.set_pixel_data(STACK, "MONOCHROME2", 16)
    if syntax == pydicom.uid.RLELossless:
        data.compress(syntax)
    elif syntax:
        data.file_meta.TransferSyntaxUID = syntax
    if bare:
        del data.file_meta
    data.save_as(path, enforce_file_format=not bare, implicit_vr=bare or None)


def pillow(path):
    first, *others = (Image.fromarray(page.astype(np.int32)) for page in STACK)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


def parts(path, stated, prefix=b"", order="<"):
    for k, page in enumerate(STACK):
        (path.parent / f"s {k + 1}.raw").write_bytes(prefix + page.astype(f"{order}i2").tobytes())
    path.write_text(HEADER + stated)


def gzipped(path):
    itk(path)
    raw = path.with_suffix(".raw")
    Path(f"{raw}.gz").write_bytes(gzip.compress(raw.read_bytes()))
    raw.unlink()


LISTED = "ElementDataFile = LIST\n" + "\n".join(f"s {k}.raw" for k in range(1, 6))
NUMBERED = "ElementDataFile = s %d.raw 1 5 1"
WRITERS = {
    "s.npy": lambda path: np.save(path, STACK),
    "s.nii": itk,
    "s.nii.gz": itk,
    "two.nii": lambda path: nibabel.Nifti2Image(STACK.T[..., None], np.eye(4)).to_filename(path),
    "s.mha": itk,
    "packed.mha": lambda path: itk(path, True),
    "s.mhd": itk,
    "packed.mhd": lambda path: itk(path, True),
    "gzipped.mhd": gzipped,
    "list.mhd": lambda path: parts(path, LISTED),
    "numbered.mhd": lambda path: parts(path, "ElementByteOrderMSB = True\n" + NUMBERED, order=">"),
    "headed.mhd": lambda path: parts(path, "HeaderSize = 3\n" + LISTED, b"abc"),
    "s.tif": lambda path: tifffile.imwrite(path, STACK),
    "pages.tif": lambda path: tifffile.imwrite(path, STACK, metadata=None),
    "imagej.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True),
    "s.ome.tif": lambda path: tifffile.imwrite(path, STACK),
    "lzw.tif": pillow,
    "s.dcm": dicom,
    "rle.dcm": lambda path: dicom(path, pydicom.uid.RLELossless),
    "deflated.dcm": lambda path: dicom(path, pydicom.uid.DeflatedExplicitVRLittleEndian),
    "IM1": lambda path: dicom(path, bare=True),
}


@pytest.mark.parametrize("step", [97, pytest.param(11, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_refused_or_has_lost_no_pixel(tmp_path, capfd, name, step):
    WRITERS[name](path := tmp_path / name)
    np.testing.assert_array_equal(read_stack(path), STACK)
    for file in list(tmp_path.iterdir()):
        whole = file.read_bytes()
        for length in range(0, len(whole), step):
            file.write_bytes(whole[:length])
            try:
                found = read_stack(path)
            except ValueError as error:
                assert name in str(error) and "\n" not in str(error)
            else:
                np.testing.assert_array_equal(found, STACK, f"{file.name} cut to {length} bytes")
        file.write_bytes(whole)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz", "listshort.mhd"])
def test_half_a_volume_is_called_incomplete(name):
    for read in read_stack, lambda path: read_volume(path, 3):
        with pytest.raises(ValueError, match="incomplete"):
            read(FILES / name)


def test_a_changed_byte_under_gzip_is_noticed(tmp_path):
    packed = bytearray(gzip.compress((FILES / "plain.nii").read_bytes(), 0))
    packed[-100] ^= 1
    (tmp_path / "s.nii.gz").write_bytes(packed)
    with pytest.raises(ValueError, match="damaged"):
        read_stack(tmp_path / "s.nii.gz")


def test_tilted_nifti_nifti_2_and_lzw(tmp_path):
    plain = sitk.GetArrayFromImage(sitk.ReadImage(FILES / "plain.nii"))
    upper = tmp_path / "S.NII.GZ"
    upper.write_bytes(gzip.compress((FILES / "plain.nii").read_bytes()))
    for name in "tilt.nii", "nifti2.nii", "tiff_lzw.tif", upper:
        np.testing.assert_array_equal(read_stack(FILES / name), plain)
    assert read_volume(FILES / "tilt.nii", 6).values.shape == (6, 20, 30)


def test_niftis_scaling_and_unit_of_length(tmp_path):
    image = nibabel.Nifti1Image(STACK.T, np.diag([-500, -250, 1000, 1]))
    image.header.set_xyzt_units("micron")
    image.header.set_slope_inter(0.5, -3)
    image.to_filename(tmp_path / "s.nii")
    volume = read_volume(tmp_path / "s.nii", 5)
    np.testing.assert_array_equal(volume.values, STACK / 2 - 3)
    assert volume.pixel_mm == (0.25, 0.5)


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "SRA", "PIL", "AIR"])
def test_a_volume_is_the_same_in_any_orientation_and_format(tmp_path, orientation):
    image = sitk.GetImageFromArray(STACK)
    image.SetSpacing((0.7, 3, 5))
    image.SetOrigin((10, -20, 30))
    grids = set()
    for name, turn in ("a.nii", orientation), ("b.mha", orientation), ("c.nii", "LPS"):
        sitk.WriteImage(sitk.DICOMOrient(image, turn), tmp_path / name)
        volume = read_volume(tmp_path / name, 5)
        np.testing.assert_array_equal(volume.values, STACK)
        grids.add((volume.pixel_mm, volume.grid))
    assert [pixel_mm for pixel_mm, _ in grids] == [(3, 0.7)]


def test_a_nifti_without_an_orientation_is_not_turned(tmp_path):
    nibabel.Nifti1Image(STACK.T, None).to_filename(path := tmp_path / "s.nii")
    turned = sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS"))
    np.testing.assert_array_equal([read_volume(path, 5).values, turned], [STACK, STACK])


def test_a_metaimage_in_text(tmp_path):
    text = f"{HEADER}BinaryData = False\nElementDataFile = LOCAL\n{' '.join(map(str, STACK.flat))}"
    (tmp_path / "s.mha").write_text(text)
    np.testing.assert_array_equal(read_stack(tmp_path / "s.mha"), STACK)


def test_colour_is_refused_in_every_format(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
    np.save(tmp_path / "c.npy", rgb)
    for name in "c.tif", "c.mha", "c.nii", "c.dcm":
        sitk.WriteImage(sitk.GetImageFromArray(rgb, isVector=True), tmp_path / name)
    Image.fromarray(rgb).quantize().save(tmp_path / "palette.tif")
    tifffile.imwrite(
        tmp_path / "j.tif", rgb.T, imagej=True, metadata={"mode": "composite", "axes": "CYX"}
    )
    for path in FILES / "planar_rgb.tif", *tmp_path.iterdir():
        with pytest.raises(ValueError, match="greyscale"):
            read_stack(path)


def test_jpeg_lossless_and_jpeg_ls():
    plain = pydicom.dcmread(PLAIN).pixel_array - 1024.0
    np.testing.assert_array_equal(read_stack(FILES / "jpeg_lossless.dcm"), [plain])
    examples = Path(pydicom.__file__).parent / "data" / "test_files"
    plain = pydicom.dcmread(examples / "MR_small.dcm").pixel_array
    np.testing.assert_array_equal(read_stack(examples / "MR_small_jpeg_ls_lossless.dcm"), [plain])


def test_negative_values_under_jpeg_lossless(tmp_path):
    writer = sitk.ImageFileWriter()
    writer.SetFileName(path := tmp_path / "s.dcm")
    writer.SetUseCompression(True)
    writer.SetCompressor("JPEG")
    writer.Execute(sitk.GetImageFromArray(STACK[0]))
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == pydicom.uid.JPEGLosslessSV1
    np.testing.assert_array_equal(read_stack(path), STACK[:1])


@pytest.mark.parametrize("bits", [12, 16])
def test_negative_values_under_jpeg_ls(tmp_path, bits):
    data = pydicom.dcmread(PLAIN)
    hu = data.pixel_array.astype(np.int16) - 1024
    data.PixelRepresentation, data.BitsStored, data.RescaleIntercept = 1, bits, 0
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    stream = imagecodecs.jpegls_encode(hu.view(np.uint16) & (2**bits - 1))
    data.PixelData = pydicom.encaps.encapsulate([bytes(stream)])
    data.save_as(tmp_path / "s.dcm")
    np.testing.assert_array_equal(read_stack(tmp_path / "s.dcm"), [hu])


def test_a_short_jpeg_stream_in_a_whole_file_is_refused(tmp_path):
    data = pydicom.dcmread(FILES / "jpeg_lossless.dcm")
    (stream,) = pydicom.encaps.generate_frames(data.PixelData, number_of_frames=1)
    data.PixelData = pydicom.encaps.encapsulate([stream[:1500]])
    data.save_as(tmp_path / "s.dcm")
    with pytest.raises(ValueError, match="cut short"):
        read_stack(tmp_path / "s.dcm")
