"""Frames of a video, by number."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensorflow_free_tl.storage.readers.files import reading

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"})
# Playlist formats are left out, because they would make the decoder open other files and URLs.
_CONTAINERS = "avi,mov,matroska,mpeg,mpegvideo"
_MAX_PIXELS = 8192 * 8192
_SLACK_FRAMES = 3
_FRAMES_WORTH_A_SEEK = 300


@dataclass(frozen=True, eq=False)
class Video:
    """A video whose frames have been counted.

    Attributes
    ----------
    stamps
        Each frame's time stamp in order of display, or None if stamps cannot identify frames.
    """

    path: Path
    n_frames: int
    stamps: np.ndarray | None

    def images(self, numbers: Sequence[int]) -> Iterator[Image.Image]:
        """Yield the upright frames with these numbers. Ascending order is the fastest."""
        from av.video.reformatter import VideoReformatter

        # Setting up a converter costs more than converting a small frame.
        converter = VideoReformatter()
        frames: Iterator[Any] = iter(())
        position, frame = None, None
        for number in numbers:
            ahead = -1 if position is None else number - position
            if ahead < 0 or (ahead > _FRAMES_WORTH_A_SEEK and self.stamps is not None):
                frames, ahead = self._frames_from(number), 1
            if ahead:
                frame = next(islice(frames, ahead - 1, None), None)
            if frame is None:
                raise ValueError(f"Cannot read frame {number} of {self.path}.")
            position = number
            image = Image.fromarray(converter.reformat(frame, format="rgb24").to_ndarray())
            yield image.rotate(frame.rotation, expand=True) if frame.rotation else image

    def _frames_from(self, number: int) -> Iterator[Any]:
        if self.stamps is not None and number > 0:
            # Some containers seek by order of decoding, and so land just after the frame.
            for earlier in (0, _FRAMES_WORTH_A_SEEK // 10):
                with _opened(self.path) as (container, stream):
                    container.seek(int(self.stamps[max(number - earlier, 0)]), stream=stream)
                    frames = container.decode(stream)
                    for frame in frames:
                        if frame.pts == self.stamps[number]:
                            yield frame
                            yield from frames
                            return
                        if frame.pts is None or frame.pts > self.stamps[number]:
                            break
        with _opened(self.path) as (container, stream):
            yield from islice(container.decode(stream), number, None)


def open_video(path: Path) -> Video:
    """Count a video's frames by decoding them, since headers and packets can miscount."""
    with _opened(path) as (container, stream):
        stamps: list[Any] = []
        end = 0
        for frame in container.decode(stream):
            if frame.is_corrupt:
                raise ValueError(f"frame {len(stamps)} is damaged")
            stamps.append(frame.pts)
            end = max(end, (frame.pts or 0) + frame.duration)
        if not stamps:
            raise ValueError("it has no frames")
        if None not in stamps:
            _check_duration(container, stream, float((end - min(stamps)) * stream.time_base))
        # MPEG program streams stamp few frames; the decoder guesses the rest, anew after a seek.
        stamped = None not in stamps and not container.format.name.startswith("mpeg")
    usable = stamped and bool((np.diff(stamps) > 0).all())
    return Video(path, len(stamps), np.array(stamps) if usable else None)


def _check_duration(container: Any, stream: Any, seconds: float) -> None:
    if not stream.average_rate:
        return
    if container.format.name == "avi":
        promised = stream.frames / stream.average_rate
    elif stream.duration:
        promised = stream.duration * stream.time_base
    else:  # the container's own duration may be that of a longer sound track
        promised = (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0
    if seconds + _SLACK_FRAMES / stream.average_rate < promised:
        raise ValueError(f"it ends after {seconds:.2f} s of {float(promised):.2f} s")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        import av
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f"Reading {path} needs PyAV: pip install 'tensorflow_free_tl[video]'"
        ) from None
    options = {"format_whitelist": _CONTAINERS}
    with reading(path), av.open(str(path.resolve()), container_options=options) as container:
        if not container.streams.video:
            raise ValueError("it has no video track")
        stream = container.streams.video[0]
        if stream.codec_context.width * stream.codec_context.height > _MAX_PIXELS:
            raise ValueError(f"its frames have more than {_MAX_PIXELS:,} pixels")
        yield container, stream
