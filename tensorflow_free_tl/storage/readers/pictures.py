"""Images and video frames, cropped and resized, as one lazy array."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import ExifTags, Image, ImageOps

from tensorflow_free_tl.storage.chunks import CHUNK_BYTES
from tensorflow_free_tl.storage.readers.files import reading
from tensorflow_free_tl.storage.readers.lazy import lazy_stack
from tensorflow_free_tl.storage.readers.videos import Video

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"}
    | {".webp"}
)
MAX_PIXELS = 80_000_000
# Naming the formats keeps a file from reaching Pillow's rarer decoders, some of which run programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "GIF", "WEBP")
_CHUNK_SAMPLES = 256


@dataclass(frozen=True, slots=True)
class Picture:
    """Where one sample's pixels are.

    Attributes
    ----------
    file
        An image, or a video together with `frame`, counted from 0.
    box
        Left, top, width and height of the part to keep, in pixels of the upright image.
    warp
        Applied to the pixels last.
    origin
        The table row or file that gave the box, for messages.
    """

    file: Path | Video
    frame: int = 0
    box: tuple[float, ...] | None = None
    warp: Callable[[np.ndarray], np.ndarray] | None = None
    origin: str = ""

    @property
    def path(self) -> Path:
        return self.file.path if isinstance(self.file, Video) else self.file

    def __str__(self) -> str:
        return f"frame {self.frame} of " * isinstance(self.file, Video) + str(self.path)


@dataclass(frozen=True)
class Look:
    """How every picture is to come out: resized to (rows, columns) or not, grey or in colour."""

    size: tuple[int, ...] | None = None
    color: bool = False


def lazy_pictures(pictures: Sequence[Picture], look: Look) -> xr.DataArray:
    """Return pictures as a lazy (sample, row, column) array, plus ``channel`` for colour.

    Only the first picture is decoded now. The others must match its size and depth.
    """
    first = next(_pixels(pictures[:1], look))
    step = int(np.clip(CHUNK_BYTES // first.nbytes, 1, _CHUNK_SAMPLES))
    batches = [pictures[start : start + step] for start in range(0, len(pictures), step)]
    load = partial(_load, look=look, shape=first.shape, dtype=first.dtype, like=str(pictures[0]))
    loads = [partial(load, batch) for batch in batches]
    return xr.DataArray(
        lazy_stack(loads, [len(batch) for batch in batches], first.shape, first.dtype),
        dims=("sample", "row", "column", "channel")[: first.ndim + 1],
    )


def _load(
    pictures: Sequence[Picture], look: Look, shape: tuple[int, ...], dtype: np.dtype, like: str
) -> np.ndarray:
    block = np.empty((len(pictures), *shape), dtype)
    for index, pixels in enumerate(_pixels(pictures, look)):
        if pixels.shape != shape:
            raise ValueError(
                f"{pictures[index]} is {pixels.shape[0]}×{pixels.shape[1]} pixels, but {like} is "
                f"{shape[0]}×{shape[1]}. Set size to bring them to one size."
            )
        if pixels.dtype != dtype:
            raise ValueError(
                f"{pictures[index]} has {pixels.dtype} pixels, but {like} has {dtype} pixels. "
                "Save them all with one bit depth."
            )
        block[index] = pixels
    return block


def _pixels(pictures: Sequence[Picture], look: Look) -> Iterator[np.ndarray]:
    for file, group in itertools.groupby(pictures, key=lambda picture: picture.file):
        run = list(group)
        if isinstance(file, Video):
            images = file.images([picture.frame for picture in run])
        else:
            images = itertools.repeat(open_image(file), len(run))
        for picture, image in zip(run, images, strict=True):
            pixels = _to_array(_crop(image, picture), look)
            yield pixels if picture.warp is None else picture.warp(pixels)


def open_image(path: Path) -> Image.Image:
    """Decode one image and turn it upright, refusing files that are damaged or too large."""
    with reading(path), path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            raise ValueError(f"it is not a {', '.join(_FORMATS)} image") from None
        if image.height * image.width > MAX_PIXELS:
            raise ValueError(
                f"{image.height}×{image.width} pixels is more than the limit of {MAX_PIXELS:,}"
            )
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError("it holds several pages or frames; save each as its own image")
        if image.format == "PPM":
            _check_netpbm_length(image, path.read_bytes())
        negative = _is_negative(image)
        ImageOps.exif_transpose(image, in_place=True)
    if image.format == "PPM" and image.mode == "I":
        return image.convert("I;16")
    if negative:
        return Image.fromarray(~np.asarray(image, dtype=np.uint16))
    return image


def _is_negative(image: Image.Image) -> bool:
    """Pillow inverts a TIFF in which 0 is white only if it has 8 bits or fewer."""
    return (
        image.format == "TIFF"
        and image.mode.startswith("I;16")
        and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    )


def _check_netpbm_length(image: Image.Image, data: bytes) -> None:
    """Netpbm has no checksum, and Pillow ignores surplus bytes such as converted line ends add."""
    if data[:2] not in (b"P5", b"P6"):
        return
    start = image.tile[0].offset  # type: ignore[attr-defined]
    depth = 1 if int(data[:start].split()[-1]) < 256 else 2
    expected = image.height * image.width * len(image.getbands()) * depth
    closing_newline = data[start + expected :] == b"\n" and data[start - 1 : start] == b"\n"
    if len(data) - start != expected and not closing_newline:
        raise ValueError(
            f"its header promises {expected} bytes of pixels but {len(data) - start} follow, "
            "so it was cut short or its line ends were converted"
        )


def _crop(image: Image.Image, picture: Picture) -> Image.Image:
    if picture.box is None:
        return image
    left, top, width, height = (int(np.floor(value + 0.5)) for value in picture.box)
    if not (0 <= left < left + width <= image.width and 0 <= top < top + height <= image.height):
        raise ValueError(
            f"{picture.origin}: the box (left {left}, top {top}, width {width}, height {height}) "
            f"does not lie inside {picture}, which is {image.width} wide and {image.height} high."
        )
    return image.crop((left, top, left + width, top + height))


def _to_array(image: Image.Image, look: Look) -> np.ndarray:
    sixteen_bit = image.mode.startswith("I;16")
    if sixteen_bit or image.mode in ("I", "F"):
        # Pillow would clip these at 255 on the way to "L".
        image = Image.fromarray(np.asarray(image, dtype=np.float32))
    else:
        if image.mode == "P":
            image = image.convert("RGBA")
        image = image.convert("RGB" if look.color else "L")
    if look.size is not None:
        image = image.resize((look.size[1], look.size[0]), Image.Resampling.BICUBIC)
    pixels = np.asarray(image)
    if sixteen_bit:
        pixels = np.rint(pixels).clip(0, 2**16 - 1).astype(np.uint16)
    return np.dstack([pixels] * 3) if look.color and pixels.ndim == 2 else pixels
