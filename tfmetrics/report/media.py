"""Images and videos, encoded into files that wait for the next report."""

import dataclasses
import fractions
import io
import math
import numbers
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from tfmetrics.core.nests import on_host

# TensorBoard plays only GIFs, which are made in memory and lie within one event.
_PREVIEW_FRAMES, _PREVIEW_PIXELS = 200, 320
_LONGEST_SIDE = 8192
_CHANNELS = 1, 3, 4
_OVERSHOOT = 64  # In levels of 255. A first image that goes further has another scale.


class SizeChangedError(ValueError):
    """A frame of a video is not of the size of the first."""


@dataclasses.dataclass(frozen=True, eq=False)
class Media:
    """An image or a video.

    Attributes:
        path: a PNG or an MP4 file, which lasts as long as this object.
        preview: the image's PNG, or a GIF of at most 200 frames from all over the video.
    """

    path: Path
    preview: bytes

    def __post_init__(self) -> None:
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    @property
    def is_video(self) -> bool:
        return self.path.suffix == ".mp4"


def image_of(array: object, argument: str, is_first: bool) -> Media:
    """Encodes an `[H, W]` or `[H, W, C]` array. Errors call it `argument`."""
    content = io.BytesIO()
    as_picture(array, argument, is_first).save(content, "PNG")
    media = Media(_new_file(".png"), content.getvalue())
    media.path.write_bytes(media.preview)
    return media


def video_of(frames: Iterable[object], fps: float, argument: str, is_first: bool) -> Media:
    """Encodes a `[T, H, W, C]` array, or any iterable of images, one frame at a time."""
    shape = tuple(getattr(frames, "shape", ()))
    is_one_image = len(shape) == 3 and shape[-1] in _CHANNELS
    if is_one_image or not (isinstance(frames, Iterable) or shape):
        raise ValueError(
            f"{argument} must be a [T, H, W, C] array or an iterable of images, but is "
            f"{f'of shape {shape}' if shape else repr(frames)}."
        )
    with VideoEncoder(fps, argument, is_first) as encoder:
        for frame in frames:
            encoder.add(frame)
        return encoder.finish()


def as_picture(array: object, argument: str, is_first: bool = True) -> Image.Image:
    """Clips integers to 0 to 255, and floats to 0 to 1. A key's first image must be near that."""
    pixels = on_host(array)
    has_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS)
    if not (has_shape and pixels.size and max(pixels.shape) <= _LONGEST_SIDE):
        raise ValueError(
            f"{argument} must have the shape [H, W] or [H, W, C], with 1, 3 or 4 channels last and "
            f"sides of 1 to {_LONGEST_SIDE:,}, but has {pixels.shape}."
        )
    if pixels.dtype != np.uint8:
        if not np.can_cast(pixels.dtype, np.float64, "same_kind"):
            raise ValueError(f"{argument} must hold real numbers, but has {pixels.dtype}.")
        white, values = 255 if pixels.dtype.kind in "iu" else 1, pixels.astype(np.float64)
        levels = np.rint(values * (255 / white))
        if is_first and not -_OVERSHOOT <= levels.min() <= levels.max() <= 255 + _OVERSHOOT:
            raise ValueError(
                f"{argument} must hold integers from 0 to 255 or floats from 0 to 1, but has "
                f"{pixels.dtype} from {values.min():g} to {values.max():g}. Scale or clip it."
            )
        pixels = np.nan_to_num(levels).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def import_pyav() -> ModuleType:
    """Only a video imports it, since it is an extra and loads FFmpeg's libraries."""
    try:
        import av
    except ModuleNotFoundError as error:
        remedy = "Install tfmetrics with its [video] extra, or run `pip install av`."
        raise ImportError(f"A video needs PyAV. {remedy}") from error
    return av


class VideoEncoder:
    """Writes frames to an H.264 file as they come, in bounded memory. Use it in a `with` block."""

    def __init__(self, fps: float, argument: str, is_first: bool = True) -> None:
        av = import_pyav()
        if not (isinstance(fps, float | numbers.Real) and 0.01 <= float(fps) <= 1000):
            raise ValueError(f"fps must be a number from 0.01 to 1000, but is {fps!r}.")
        self._rate = fractions.Fraction(float(fps)).limit_denominator(1001)
        self._argument, self._to_frame = argument, av.VideoFrame.from_image
        self._path: Path | None = _new_file(".mp4")
        self._file = av.open(str(self._path), "w", options={"movflags": "faststart"})
        self._stream: Any = self._file.add_stream("h264", self._rate, {"preset": "veryfast"})
        self._size: tuple[int, int] | None = None
        self._previews: list[Image.Image] = []
        self._count, self._stride, self._is_first = 0, 1, is_first

    def add(self, frame: object) -> None:
        """Takes an image of the same size as the first."""
        is_first = self._is_first and not self._count
        picture = as_picture(frame, f"Each frame of {self._argument}", is_first).convert("RGB")
        if self._size is None:
            self._size = picture.size
            # Players need colours at half the resolution, and so sides that are even.
            codec = self._stream.codec_context
            codec.width, codec.height = (side + side % 2 for side in picture.size)
            codec.pix_fmt = "yuv420p"
        if picture.size != self._size:
            raise SizeChangedError(
                f"The frames of {self._argument} must have one size, but frame {self._count} is "
                f"{picture.size[::-1]} and the first is {self._size[::-1]}."
            )
        self._file.mux(self._stream.encode(self._to_frame(picture)))
        if self._count % self._stride == 0:
            picture.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
            self._previews.append(picture)
        if len(self._previews) > _PREVIEW_FRAMES:
            self._previews, self._stride = self._previews[::2], 2 * self._stride
        self._count += 1

    def finish(self) -> Media:
        """The video of the frames so far."""
        if not self._count or self._path is None:
            raise ValueError(f"{self._argument} has no frame.")
        self._file.mux(self._stream.encode())
        self._file.close()
        # Browsers slow down a GIF with less than 20 ms a frame.
        preview, milliseconds = io.BytesIO(), max(20, math.ceil(1000 / self._rate))
        first, *others = self._previews
        first.save(
            preview, "GIF", save_all=True, append_images=others, duration=milliseconds, loop=0
        )
        media, self._path = Media(self._path, preview.getvalue()), None
        return media

    def __enter__(self) -> "VideoEncoder":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._path is not None:
            self._file.close()
            self._path.unlink()


def _new_file(suffix: str) -> Path:
    with tempfile.NamedTemporaryFile(prefix="tfmetrics-", suffix=suffix, delete=False) as file:
        return Path(file.name)
