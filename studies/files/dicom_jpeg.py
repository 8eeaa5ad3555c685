"""A pydicom decoding plugin, on imagecodecs, for the kinds of JPEG that Pillow does not read."""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

DECODERS = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}
END_OF_IMAGE = b"\xff\xd9"
PLUGIN = "idealobs"


def is_available(syntax: str) -> bool:
    return syntax in DECODERS


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    if END_OF_IMAGE not in stream:
        raise ValueError("a frame is cut short")  # libjpeg would fill in the rest
    kind = f"<{'i' if runner.pixel_representation else 'u'}{runner.bits_allocated // 8}"
    frame = DECODERS[runner.transfer_syntax](stream).astype(kind)
    # JPEG has no sign: that is the highest stored bit, whatever the stream's own precision.
    spare = runner.bits_allocated - runner.bits_stored
    return (frame << spare >> spare).tobytes()


def plugin_for(syntax: uid.UID) -> str:
    """Its name for pydicom, or nothing to leave the choice to pydicom."""
    if not is_available(syntax):
        return ""
    if PLUGIN not in (decoder := get_decoder(syntax)).available_plugins:
        decoder.add_plugin(PLUGIN, (__name__, decode_frame.__name__))
    return PLUGIN
