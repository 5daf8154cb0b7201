"""A sound file as one channel at a model's sampling rate."""

from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.graph.ir import Array

MAX_SECONDS = 600


def read_sound(path: Path, rate: int) -> Array:
    """Values from -1 to 1, in float32."""
    import soundfile
    import soxr

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            if sound.frames > MAX_SECONDS * sound.samplerate:
                raise InputError(f"it is past the limit of {MAX_SECONDS} seconds. Cut it up.")
            channels = sound.read(dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"it cannot be read as sound ({error.error_string.rstrip('.')}). Replace or remove it."
        ) from error
    if not channels.size:
        raise InputError("it holds no sound. Replace or remove it.")
    mono = channels.mean(axis=1)
    return mono if sound.samplerate == rate else soxr.resample(mono, sound.samplerate, rate)
