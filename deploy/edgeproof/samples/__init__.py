"""Arrays, pictures, text and sound read as model inputs."""

from edgeproof.samples.opening import open_calibration, open_samples
from edgeproof.samples.stream import Samples

__all__ = ["Samples", "open_calibration", "open_samples"]
