"""Arrays as TensorBoard's values. Each function checks and copies now, and returns an encoder for later."""

import io
import wave
from collections.abc import Callable
from typing import Any

import numpy as np

Encoder = Callable[[Any], None]  # fills a Summary

_BUCKETS = 30


def scalar(tag: str, value: Any) -> Encoder:
    array = np.asarray(value)
    if array.size != 1:
        raise ValueError(
            f"scalar: {tag!r} has shape {array.shape}. Reduce it to one number, or use histogram."
        )
    number = float(array.item())
    return lambda summary: summary.value.add(tag=tag, simple_value=number)


def histogram(tag: str, value: Any) -> Encoder:
    given = np.array(value, np.float64).ravel()

    def encode(summary: Any) -> None:
        values = given[np.isfinite(given)]
        if values.size < given.size:
            summary.value.add(tag=f"{tag}/not_finite", simple_value=given.size - values.size)
        found = summary.value.add(tag=tag).histo
        found.num = values.size
        if values.size:
            found.min, found.max, found.sum, found.sum_squares = (
                values.min(),
                values.max(),
                values.sum(),
                np.square(values).sum(),
            )
            edges = np.linspace(found.min, found.max, _BUCKETS + 1 if found.max > found.min else 2)
            found.bucket_limit.extend(edges[1:])
            found.bucket.extend(np.histogram(values, edges)[0])

    return encode


def image(tag: str, value: Any) -> Encoder:
    pixels = np.array(value)
    is_one = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] <= 4)
    stack = pixels[None] if is_one else pixels
    stack = stack[..., None] if stack.ndim == 3 else stack
    if stack.ndim != 4 or stack.shape[-1] > 4 or stack.size == 0:
        raise ValueError(
            f"image: {tag!r} has shape {pixels.shape}. Give (height, width) or (height, width, 1 to 4 "
            "channels), or a stack of either."
        )

    def encode(summary: Any) -> None:
        from PIL import Image

        scale = 1 if stack.dtype.kind in "iu" else 255
        for number, one in enumerate(
            np.rint(np.nan_to_num(stack.astype("float32") * scale).clip(0, 255)).astype("uint8")
        ):
            file = io.BytesIO()
            Image.fromarray(one[..., 0] if one.shape[-1] == 1 else one).save(file, "png")
            found = summary.value.add(tag=tag if len(stack) == 1 else f"{tag}/{number}").image
            found.height, found.width, found.colorspace = one.shape
            found.encoded_image_string = file.getvalue()

    return encode


def audio(tag: str, value: Any, sample_rate: int) -> Encoder:
    samples = np.array(value)
    frames = samples[:, None] if samples.ndim == 1 else samples
    if frames.ndim != 2 or not 1 <= frames.shape[1] <= 8 or sample_rate < 1:
        raise ValueError(
            f"audio: {tag!r} has shape {samples.shape} at {sample_rate} Hz. Give (frames,) or "
            "(frames, channels), and a positive rate."
        )

    def encode(summary: Any) -> None:
        levels = (
            frames
            if frames.dtype == np.int16
            else np.rint(np.nan_to_num(frames.astype("float32")).clip(-1, 1) * 32767)
        )
        file = io.BytesIO()
        with wave.open(file, "wb") as sound:
            sound.setparams((frames.shape[1], 2, sample_rate, len(frames), "NONE", ""))
            sound.writeframes(levels.astype("<i2").tobytes())
        found = summary.value.add(tag=tag).audio
        found.sample_rate, found.content_type = sample_rate, "audio/wav"
        found.length_frames, found.num_channels = frames.shape
        found.encoded_audio_string = file.getvalue()

    return encode


def text(tag: str, value: Any, plugin: str = "text", version: bytes = b"") -> Encoder:
    words = value if isinstance(value, bytes) else str(value).encode(errors="replace")

    def encode(summary: Any) -> None:
        found = summary.value.add(tag=tag)
        found.metadata.plugin_data.plugin_name, found.metadata.plugin_data.content = plugin, version
        found.tensor.dtype = "DT_STRING"
        found.tensor.string_val.append(words)

    return encode
