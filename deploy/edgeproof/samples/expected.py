"""The source's outputs as the user recorded them, for a model that cannot run on the host."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeproof.errors import InputError, listed
from edgeproof.samples.arrays import read_numpy
from edgeproof_runners.base import Arrays


def read_expected(path: Path, samples: Sequence[str], outputs: Sequence[str]) -> Iterator[Arrays]:
    """In a folder, each file is named as its sample is, and ends in .npz."""
    if not path.is_dir() and len(samples) != 1:
        raise InputError(f"{path} serves one sample, not {len(samples)}. Give a folder of them.")
    for sample in samples:
        file = (path / sample).with_suffix(".npz") if path.is_dir() else path
        try:
            arrays = read_numpy(file, outputs[0] if len(outputs) == 1 else None)
        except (InputError, OSError) as error:
            raise InputError(f'{file}, the outputs for "{sample}": {error}') from None
        if missing := [name for name in outputs if name not in arrays]:
            raise InputError(f"{file} has no array for {listed(missing)}. Key each by its name.")
        yield {name: arrays[name] for name in outputs}
