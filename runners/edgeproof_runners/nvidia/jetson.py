"""Builds and measures on a Jetson over ssh. The board needs only trtexec."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from edgeproof_runners.base import Arrays, DeviceError, Job, Measurement, Timings
from edgeproof_runners.lock import device_lock
from edgeproof_runners.nvidia import conditions, copies, needs, placement, power, tegra, trtexec
from edgeproof_runners.nvidia.binding import Binding
from edgeproof_runners.nvidia.recipe import CALIBRATION, ENGINE_SUFFIXES, Options, Recipe, Release
from edgeproof_runners.nvidia.ssh import Address, Board
from edgeproof_runners.nvidia.store import ENGINE, LOG, TIMINGS, Built, reuse_or_build
from edgeproof_runners.spool import Spool

_log = logging.getLogger(__name__)

_SIX_DIGITS = "trtexec gave the outputs as text, so they are rounded to six digits."
_PADDED = (
    "This trtexec cannot write an output whose size depends on the data, so the values come from "
    "a second engine, built from the same file with such outputs padded."
)
_FIRST_PADDING = 1 << 16


class JetsonRunner:
    def __init__(self, address: Address, program: str | None, options: Options) -> None:
        self._board, self._options = Board(address), options
        self._programs = (program,) if program else trtexec.PROGRAMS

    def __enter__(self) -> JetsonRunner:
        address = self._board.address
        with ExitStack() as stack:
            stack.enter_context(device_lock(f"ssh {str(address).rpartition('@')[2]}"))
            _log.info("Connecting to %s", address)
            stack.enter_context(self._board)
            self._program, self._release = self._find_trtexec()
            mode = power.mode(self._options.power_mode, lambda script: self._board.run(script)[1])
            stack.enter_context(mode)
            self._held = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def run(self, job: Job) -> Measurement:
        try:
            return self._measure(job)
        except DeviceError as error:
            # trtexec does not check its writes, so a full disk shows as some other fault.
            if not self._board.is_full():
                raise
            address = self._board.address
            raise DeviceError(
                f"the disk that holds {address.folder} on {address} is full. Free some space, or "
                f"set `ssh.folder` in the device profile.\n  It showed as: {error}"
            ) from None

    def _find_trtexec(self) -> tuple[str, Release]:
        said = ""
        for program in self._programs:
            said += self._board.run(shlex.join([program, "--help"]))[1]
            if release := trtexec.release(said):
                return program, release
        remedy = needs.dla_compiler_remedy(said) or [
            "On the board, run: sudo apt install tensorrt. If it is elsewhere, "
            "set `ssh.trtexec` in the device profile."
        ]
        heading = f"trtexec does not run on {self._board.address}: {said.strip()[-300:]}"
        raise DeviceError("\n  ".join([heading, *remedy]))

    def _measure(self, job: Job) -> Measurement:
        samples = Spool(job.scratch / "inputs", job.samples)
        state, options, self._signature = self._start_afresh(), self._options, job.signature
        recipe, built = self._engine(job, samples[0], device := ascii(state), options)
        warnings = list(options.version_warnings(self._release))
        short = trtexec.short_names(recipe) if recipe else {}
        _log.info("Running the samples on %s", self._board.address)
        unsized: Sequence[str] = ()
        try:
            outputs = self._outputs(recipe, samples, job.scratch)
            if not trtexec.raw_patterns(recipe.outputs if recipe else (), self._release):
                warnings.append(_SIX_DIGITS)
        except trtexec.SizeUnknown as error:
            if not recipe:
                raise
            unsized = error.outputs
        options.check_gpu(gpu := trtexec.gpu_name(self._last_log))
        layers = copies.with_real_names(
            self._read(trtexec.LAYERS, job.scratch), short, is_json=True
        )
        timings, others, readings = None, {}, ""
        if job.runs:
            timings, readings = self._time(job, recipe, samples[0])
            timings = replace(timings, compile_ms=built.compile_ms)
            state |= tegra.readings(readings)
            warnings += tegra.caveats(readings, dla=options.dla_core is not None)
            warnings += [conditions.NO_GRAPH] * (trtexec.NOT_CAPTURED in self._last_log)
            others = dict(self._time_otherwise(job, recipe, samples[0]))
        if recipe and unsized:
            outputs = self._padded_outputs(job, recipe, samples, unsized, device)
            warnings += [_PADDED, *[_SIX_DIGITS] * (self._release < (8, 6))]
        nodes, core = recipe.model.nodes if recipe else (), options.dla_core
        where = state.get("board", gpu) + ("" if core is None else f", DLA core {core}")
        return Measurement(
            f"TensorRT {state['tensorrt']} (trtexec) on {where}",
            outputs,
            timings,
            placement.delegation(nodes, layers, built.log, dla=core is not None),
            state=state | {"gpu": gpu, "engine_reused": built.compile_ms is None},
            warnings=tuple(warnings),
            throttled=tegra.is_throttled(state),
            files=recipe.delivered(built.engine) if recipe else (),
            other_timings=others,
            temperatures_c=tegra.temperatures_c(readings),
            ports=recipe.ports if recipe else (),
        )

    def _outputs(self, recipe: Recipe | None, samples: Sequence[Arrays], scratch: Path) -> Spool:
        planned = recipe.outputs if recipe else ()
        staged = (self._stage(recipe, sample, scratch) for sample in samples)
        return Spool(
            scratch / "outputs", (self._infer(flags, planned, scratch) for flags in staged)
        )

    def _padded_outputs(
        self, job: Job, recipe: Recipe, samples: Spool, unsized: Sequence[str], device: str
    ) -> Spool:
        options, size = replace(self._options, output_format=None), _FIRST_PADDING
        while True:
            (folder := job.scratch / f"padded-{size}").mkdir()
            model = copies.padded(recipe.model, unsized, size, folder)
            self._start_afresh()
            copy, _ = self._engine(
                replace(job, model=model, scratch=folder), samples[0], device, options
            )
            results = self._outputs(copy, samples, folder)
            if (needed := max(copies.largest(each, unsized) for each in results)) <= size:
                return Spool(folder / "cut", (copies.unpadded(each, unsized) for each in results))
            size = 2 << needed.bit_length()

    def _start_afresh(self) -> dict[str, Any]:
        """Empty our folder, so that no earlier job's file can be taken for this one's."""
        script = f"find . -mindepth 1 -delete; mkdir model; exec 2>/dev/null\n{tegra.DESCRIBE}"
        state = {"host": str(self._board.address), "tensorrt": ".".join(map(str, self._release))}
        state |= tegra.description(self._board.run(script)[1])
        for library in self._options.plugins:
            self._board.upload(library, library.name)
        return state

    def _engine(
        self, job: Job, sample: Arrays, device: str, options: Options
    ) -> tuple[Recipe | None, Built]:
        """Have the engine on the board, and a copy of it here."""
        recipe, built = None, Built(job.model)
        if job.model.suffix not in ENGINE_SUFFIXES:
            recipe = Recipe.of(job, sample, options, self._release)
            build = partial(self._build, recipe)
            built = reuse_or_build(recipe, device, job.scratch / "engine", build)
        if built.compile_ms is None:
            self._board.upload(built.engine, ENGINE)
        return recipe, built

    def _build(self, recipe: Recipe, folder: Path) -> None:
        flags = trtexec.build_flags(recipe)
        files, short = {file.name: file for file in recipe.model.files}, trtexec.short_names(recipe)
        if short:
            copy = copies.renamed(recipe.model, short, folder.with_name("renamed.onnx"))
            files[recipe.model.files[0].name] = copy
        for name, file in files.items():
            self._board.upload(file, f"model/{name}")
        if recipe.calibration:
            (folder / CALIBRATION).write_text(recipe.calibration, encoding="utf-8")
        for file in folder.glob("*.cache"):
            self._board.upload(file, file.name)
        # A list of layers can be longer than the one argument that ssh would put it in.
        (folder / "build.sh").write_text(self._command(flags), encoding="utf-8")
        self._board.upload(folder / "build.sh", "build.sh")
        status, log = self._board.run(f"sh build.sh && touch {TIMINGS}")
        log = copies.with_real_names(log, short)
        trtexec.check(status, log, recipe.model)
        (folder / LOG).write_text(log, encoding="utf-8")
        for name in (ENGINE, TIMINGS):
            self._board.download(name, folder / name)

    def _stage(self, recipe: Recipe | None, sample: Arrays, scratch: Path) -> list[str]:
        """Upload a sample, and give the flags that run it."""
        inputs = recipe.inputs if recipe else _bindings_like(sample)
        for index, binding in enumerate(inputs):
            packed = binding.pack(sample[binding.name]).tobytes()
            (scratch / "transfer").write_bytes(packed or b"\0")  # An empty binding has one byte.
            self._board.upload(scratch / "transfer", trtexec.input_file(index))
        flags = trtexec.run_flags(sample, inputs, self._options.dla_core, self._release)
        if recipe and trtexec.has_profiles(recipe):
            flags.append(f"--useProfile={recipe.profile_of(self._signature)}")
        return flags

    def _infer(self, flags: list[str], outputs: Sequence[Binding], scratch: Path) -> Arrays:
        patterns = trtexec.raw_patterns(outputs, self._release)
        export = "--dumpRawBindingsToFile" if patterns else f"--exportOutput={trtexec.OUTPUTS}"
        clear = "find . -name '*.raw' -delete -o -name '*.json' -delete"
        once = trtexec.once_flags(self._release)
        self._trtexec(f"{clear}; {self._command([*flags, *once, export])}")
        if not patterns:
            return trtexec.read_text_outputs(self._read(trtexec.OUTPUTS, scratch), outputs)
        arrays = {}
        for binding, pattern in zip(outputs, patterns):
            data = np.fromfile(self._board.download(pattern, scratch / "transfer"), binding.dtype)
            arrays[binding.name] = binding.unpack(data, cast(tuple[int, ...], binding.dims))
        return arrays

    def _time(
        self, job: Job, recipe: Recipe | None, sample: Arrays, *, both_cores: bool = False
    ) -> tuple[Timings, str]:
        """The times, and what tegrastats said meanwhile."""
        _log.info("Timing %d runs", job.runs)
        flags = self._stage(recipe, sample, job.scratch)
        flags += trtexec.graph_flags(self._options.cuda_graph, self._release)
        script = self._command(flags + trtexec.timing_flags(job.warmup + job.runs, self._release))
        if both_cores:
            script = self._beside_the_other_core(script, flags)
        self._trtexec(f"rm -f *.json; : >tegrastats.log; {tegra.MONITOR}\n{script}")
        times, profile, readings = (
            self._read(name, job.scratch)
            for name in (trtexec.TIMES, trtexec.PROFILE, "tegrastats.log")
        )
        profile = copies.with_real_names(profile, trtexec.short_names(recipe) if recipe else {})
        return trtexec.read_timings(times, profile, self._last_log, job.runs), readings

    def _time_otherwise(
        self, job: Job, recipe: Recipe | None, sample: Arrays
    ) -> Iterator[tuple[str, Timings]]:
        for name, batch in conditions.batches(job, recipe.model, sample) if recipe else ():
            yield name, self._time(job, recipe, batch)[0]
        if self._options.both_dla_cores and not job.times_only:
            yield conditions.BOTH_CORES, self._time(job, recipe, sample, both_cores=True)[0]

    def _beside_the_other_core(self, script: str, flags: list[str]) -> str:
        """The other core runs the same engine from before the script starts until it has ended."""
        ours = f"--useDLACore={self._options.dla_core}"
        theirs = f"--useDLACore={int(not self._options.dla_core)}"
        forever = f"--duration={self._board.address.timeout_s:.0f}"
        busy = self._command([*(theirs if flag == ours else flag for flag in flags), forever])
        alive = "kill -0 $other 2>/dev/null || { cat other.log; exit 1; }"
        return (
            f": >other.log; {busy} >other.log 2>&1 & other=$!\n"
            f"until grep -q '{trtexec.STARTED}' other.log; do {alive}; sleep 0.1; done\n"
            f"{script} || exit; {alive}"
        )

    def _trtexec(self, script: str) -> None:
        status, self._last_log = self._board.run(script)
        trtexec.check(status, self._last_log)

    def _command(self, flags: Sequence[str]) -> str:
        plugins = trtexec.plugin_flags(self._options.plugins, self._release)
        return shlex.join([self._program, *flags, *plugins])

    def _read(self, name: str, scratch: Path) -> str:
        return self._board.download(name, scratch / "transfer").read_text("utf-8", "replace")


def _bindings_like(sample: Arrays) -> tuple[Binding, ...]:
    """A ready engine's inputs are taken to have the sample's types."""
    return tuple(Binding(name, x.dtype, (None,) * x.ndim) for name, x in sample.items())
