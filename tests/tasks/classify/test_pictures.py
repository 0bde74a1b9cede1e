"""Image files as cameras and editors save them, against what a viewer shows."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from trainkit.errors import InputError
from trainkit.tasks.classify.pictures import read_picture

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def shown(image, name="image.png", **options):
    image.save(name, **options)
    return np.asarray(read_picture(Path(name)))


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_a_photo_is_turned_upright(orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert np.array_equal(shown(Image.fromarray(np.rot90(PIXELS, turns)), exif=exif), PIXELS)


@pytest.mark.parametrize(("name", "scale"), [("a.png", np.uint16(257)), ("a.tif", np.float32(1 / 255))])
def test_deep_greys_equal_their_8_bit_copy(name, scale):
    grey = PIXELS[..., 0]
    assert np.array_equal(shown(Image.fromarray(grey * scale), name), shown(Image.fromarray(grey)))


def test_cmyk_has_its_colours():
    red = shown(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg")
    assert red.shape == (8, 8, 3) and np.allclose(red, (255, 0, 0), atol=2)


@pytest.mark.parametrize(
    ("mode", "hidden", "opaque"),
    [("P", 1, 0), ("RGB", (9, 9, 9), 0), ("L", 9, 0), ("I;16", 9, 0), ("RGBA", (9, 9, 9, 0), (0, 0, 0, 255))],
)
def test_transparent_pixels_are_white(mode, hidden, opaque):
    image = Image.new(mode, (2, 1), opaque)
    if mode == "P":
        image.putpalette([0, 0, 0, 9, 9, 9])
    image.putpixel((0, 0), hidden)
    options = {} if mode == "RGBA" else {"transparency": hidden}
    assert shown(image, **options).tolist() == [[[255, 255, 255], [0, 0, 0]]]


def test_a_truncated_file_is_named():
    Image.fromarray(PIXELS).resize((200, 200)).save("whole.jpg")
    Path("cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:-500])
    with pytest.raises(InputError, match=r"cut\.jpg.*truncated"):
        read_picture(Path("cut.jpg"))


@pytest.mark.parametrize(("size", "reason"), [((60_000, 60_000), "exceeds limit"), ((1, 900_000), "oblong")])
def test_an_absurd_size_is_refused_from_the_header(size, reason):
    Image.new("L", (1, 1)).save("huge.png")
    content = Path("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    Path("huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match=reason):
        read_picture(Path("huge.png"))
