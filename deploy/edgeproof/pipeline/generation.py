"""The steps of a job whose model makes tokens one at a time."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from edgeproof.checks.gates import Check, device_checks, unchecked
from edgeproof.checks.generation import replies, scores
from edgeproof.checks.generation.bundle import Exchange, bundle_checks
from edgeproof.checks.limits import grade_of
from edgeproof.contract import BUNDLE, Artifact, Generating, Request
from edgeproof.errors import InputError, plural
from edgeproof.graph.ir import Array, Graph
from edgeproof.pipeline.renaming import Renaming
from edgeproof.pipeline.stages import Evidence, Stages
from edgeproof.profile.generation import Generate
from edgeproof.report.model import Generated, Reply
from edgeproof.samples.prompts import SEEDS, open_prompts, own_prompts, read_passages
from edgeproof.samples.stream import Samples
from edgeproof.sources.generator import Generator
from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays, Loop, Measurement, Runner
from edgeproof_runners.spool import Spool

log = logging.getLogger(__name__)

_PREFILL, _REPLY, _TRANSCRIPT = 64, 32, 128
_WRITTEN = {"int4": (16, 256), None: (4, 64)}
"""The rows of calibration text that the source writes, and their length. Four bits need more."""
_MOST_CALIBRATION_TOKENS = 1 << 16
_MOST_REPLIES = 16


class Generation(Stages):
    """Its graph is that of a whole context, and its samples are prompts."""

    _expected: Sequence[Arrays]
    """The source's replies, which `measure` needs first, as the target is to follow them."""

    @property
    def generator(self) -> Generator:
        assert self.source.generator
        return self.source.generator

    @property
    def _asked(self) -> Generate:
        return self.profile.generate or Generate()

    @property
    def _has_encoder(self) -> bool:
        return len(self.source.inputs) > 1

    @property
    def _is_speech(self) -> bool:
        return bool(self.source.original and "sound" in self.source.original.processors)

    @property
    def _loop(self) -> Loop:
        most = self._asked.tokens or (_TRANSCRIPT if self._is_speech else _REPLY)
        return Loop(most, self.generator.stops)

    def _open_samples(self) -> tuple[Samples, Samples | None]:
        profile, deployment = self.profile, self.request.deployment
        foreign = {
            "several sizes of a dimension": self.plan.sizes,
            "converted": deployment.converted,
            **{key: getattr(profile, key) for key in ("labels", "expected")},
            "cut": profile.cut.inputs or profile.cut.outputs,
            "rename": any(x.rename for x in profile.inputs.values())
            or any(x.rename for x in profile.outputs.values()),
            "--precision auto": self.plan.options.precision == "auto",
        }
        for key in (key for key, value in foreign.items() if value):
            raise InputError(f"generate cannot go with {key}. Remove one of them.")
        prompts = open_prompts(self.source, profile)
        if not self._has_encoder:
            return prompts, self._calibration_text()
        if profile.calibration:
            own = profile.model_copy(update={"samples": profile.calibration})
            return prompts, self._answered(open_prompts(self.source, own))
        return prompts, self._answered(prompts)

    def _answered(self, prompts: Samples) -> Samples:
        """Each prompt with the source's reply, as the graph takes them."""

        @cache
        def tokens(index: int) -> Array:
            sample = prompts.read(index)
            reply = replies.greedy(self.generator, sample, self._loop.tokens)[names.REPLY]
            return np.resize([*sample[names.PROMPT], *reply], (1, self.generator.context))

        def read(index: int) -> Arrays:
            return replies.encoder_inputs(prompts.read(index)) | {names.TOKENS: tokens(index)}

        return replace(prompts, read=read)

    def _calibration_text(self) -> Samples:
        generator, context = self.generator, self.generator.context
        files: tuple[Path, ...] = ()
        rows, length = _WRITTEN.get(self.request.deployment.weights, _WRITTEN[None])
        length = min(length, context)
        if self.profile.calibration:
            passages, files = read_passages(self.profile.calibration, generator)
            given = [x for passage in passages for x in passage][:_MOST_CALIBRATION_TOKENS]
            rows, length = 1, len(given)
        count = math.ceil(rows * length / context)

        @cache
        def text() -> Array:
            if files:
                return np.resize(given, (count, 1, context))
            log.info("Having the source write calibration text")
            written = replies.written(generator, own_prompts(generator, SEEDS[:rows]), length)
            return np.resize(written, (count, 1, context))

        labels = [f"passage {number}" for number in range(1, count + 1)]
        return Samples("calibration text", labels, lambda i: {names.TOKENS: text()[i]}, files=files)

    def as_one_call(self) -> Stages:
        plain = Stages.__new__(Stages)
        vars(plain).update(vars(self), samples=self._answered(self.samples))
        return plain

    def on_calibration(self) -> Stages:
        return self

    def _converted(
        self, graph: Graph, request: Request, renaming: Renaming, folder: Path
    ) -> Artifact:
        generator = self.generator
        usual = () if self._has_encoder else (min(_PREFILL, generator.context // 2),)
        chat = generator.vocabulary.chat if generator.vocabulary else None
        prefill = tuple(sorted(set(self._asked.prefill or usual)))
        generating = Generating(prefill, generator.stops, chat)
        return super()._converted(graph, replace(request, generating=generating), renaming, folder)

    def measure(
        self,
        runner: Runner,
        artifact: Artifact,
        scratch: Path,
        samples: Iterable[Arrays] | None = None,
        **how: bool,
    ) -> Measurement:
        scratch.mkdir(parents=True, exist_ok=True)
        ports = [p for own in artifact.signatures if own.name == names.ENCODE for p in own.inputs]
        prompts = Spool(scratch / "prompts", self.samples if samples is None else samples)
        log.info("Running the source model")
        most = self._loop.tokens
        said = Spool(scratch / "source", (replies.greedy(self.generator, x, most) for x in prompts))
        self._expected = said
        feeds = (
            {p.name: p.encode(x[p.name]) for p in ports}
            | {names.PROMPT: x[names.PROMPT], names.REPLY: own[names.REPLY]}
            for x, own in zip(prompts, said)
        )
        job = self.job(artifact, feeds, scratch / "run", **how)
        return runner.run(replace(job, signature=None, loop=self._loop))

    def check(self, artifact: Artifact, measurement: Measurement, scratch: Path) -> Evidence:
        log.info("Checking what it generates")
        deployment, expected = self.request.deployment, self._expected
        gates, grade, outputs = deployment.gates, grade_of(deployment), measurement.outputs
        found, host = self._scores(outputs), measurement.host_outputs
        count = sum(len(expected[index][names.REPLY]) for index in range(len(outputs)))
        basis = plural(count, "token")
        if len(outputs) < len(expected):
            basis += f" from {len(outputs)} of {len(expected)} prompts, as the GPU is software"
        checks = list(scores.score_checks(found, gates, grade, basis))
        shown = [self._reply(i, outputs, host) for i in range(min(len(expected), _MOST_REPLIES))]
        if (bundle := artifact.path.with_name(BUNDLE)).exists():
            log.info("Chatting with the bundle")
            exchanges = self._exchanges()
            more, texts = bundle_checks(bundle, self.generator, [*exchanges.values()], gates, grade)
            said = dict(zip(exchanges, texts))
            checks, shown = (
                checks + more,
                [replace(x, bundle=said.get(i)) for i, x in enumerate(shown)],
            )
        on_device = self.plan.place == "device"
        why_not = "the runtime gave no real latency" if on_device else "it needs the device"
        speeds, placement = (
            scores.speeds(measurement.timings),
            self.target.observe(artifact, measurement),
        )
        each = math.ceil(placement.partitions / len(artifact.signatures))
        placement = replace(placement, partitions=each)
        checks += [
            *self._tensor_gates(),
            *self.placement_checks(placement),
            *device_checks(measurement if on_device else None, gates, why_not),
            *scores.speed_checks(speeds if on_device else {}, gates),
        ]
        checks += scores.unmeasured(gates, checks, "it needs sound files as the samples", why_not)
        generated = Generated(found | speeds, self._scores(host) if host else {}, tuple(shown))
        return Evidence(
            measurement, expected, placement, (), tuple(checks), (), generated=generated
        )

    def _scores(self, outputs: Sequence[Arrays]) -> dict[str, float]:
        found = scores.token_scores(self._expected, outputs)
        if self._is_speech and not self.samples.is_random:
            text = self.generator.text
            found["word_error_rate"] = scores.word_error_rate(
                (text(want[names.REPLY].tolist()), text(got[names.GENERATED].tolist()))
                for want, got in zip(self._expected, outputs)
            )
        return found

    def _tensor_gates(self) -> list[Check]:
        """Those that the user wrote."""
        deployment, why = self.request.deployment, "a model that generates is gated on its tokens"
        checks = unchecked(self.profile, deployment, why, with_default=False)
        return [check for check in checks if check.kind == "accuracy"]

    def _message(self, index: int) -> str | None:
        """The user's words in a prompt, unless it came as tokens or was cut short."""
        if not (vocabulary := self.generator.vocabulary) or self._has_encoder:
            return None
        prompt = self.samples.read(index)[names.PROMPT].tolist()
        text = vocabulary.text(prompt[vocabulary.chat.start is not None :], with_special=True)
        message = text.removeprefix(vocabulary.before).removesuffix(vocabulary.after)
        return message if vocabulary.prompt(message) == prompt else None

    def _exchanges(self) -> dict[int, Exchange]:
        found = {}
        for index in range(min(len(self.samples), _MOST_REPLIES)):
            if message := self._message(index):
                prompt = self.samples.read(index)[names.PROMPT]
                most = min(self._loop.tokens, self.generator.context - len(prompt))
                found[index] = Exchange(message, prompt, self._expected[index][names.REPLY], most)
        return found

    def _reply(self, index: int, outputs: Sequence[Arrays], host: Sequence[Arrays] | None) -> Reply:
        def text(results: Sequence[Arrays] | None, key: str = names.GENERATED) -> str | None:
            is_there = results is not None and index < len(results)
            return (
                self.generator.text(results[index][key].tolist()) if results and is_there else None
            )

        prompt = self._message(index) or self.samples.names[index]
        return Reply(prompt, text(self._expected, names.REPLY) or "", text(outputs), text(host))
