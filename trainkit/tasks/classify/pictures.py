"""An image file as a viewer shows it, and the small changes that make more examples of it."""

import io
import random
from pathlib import Path

import numpy as np
lazy from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from trainkit.errors import InputError
from trainkit.pretrained.vision import View

# Some of Pillow's others start programs.
FORMATS = "JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000"
MOST_OBLONG = 200  # Scaling up the short side of a longer strip would take gigabytes.
BACKGROUND = "white"


def read_picture(path: Path) -> Image.Image:
    """Decoded whole. Pillow refuses an absurd number of pixels from the header alone."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with Image.open(path, formats=FORMATS) as image:
            return as_shown(image)
    except UnidentifiedImageError:
        raise InputError(f"{path}: not in a readable format, such as JPEG or PNG") from None
    except Exception as error:  # Decoders raise all kinds.
        raise InputError(f"{path}: {error}") from None


def as_shown(image: Image.Image) -> Image.Image:
    """Upright, with three channels of 8 bits, and on one background."""
    if max(image.size) > MOST_OBLONG * min(image.size):
        raise InputError(f"{image.width:,} by {image.height:,} pixels is too oblong for an image")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _in_8_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip these greys, and not scale them."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    white: float = 65535
    if not image.mode.startswith("I;16"):  # 32 bits say nothing of the range in use.
        white = next((level for level in (1, 255, 65535) if values.max() <= level), float(values.max()))
    grey = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def augmented(view: View, zoom: float, flip: bool) -> View:
    """A random part, with at least `1 - zoom` of each side. The loop seeds `random` for each batch."""
    height, width, _ = view.shape
    share = random.uniform(1 - zoom, 1)
    across, down = share * width, share * height
    left, top = random.uniform(0, width - across), random.uniform(0, height - down)
    box = left, top, min(width, left + across), min(height, top + down)
    image = Image.fromarray(view).resize((width, height), Image.Resampling.BICUBIC, box)
    return np.asarray(ImageOps.mirror(image) if flip and random.random() < 0.5 else image)
