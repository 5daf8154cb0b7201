"""The measures of generated tokens, and their gates."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from edgeproof.checks.gates import Check, decide
from edgeproof.graph.ir import Array
from edgeproof.profile.gates import Gates
from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays, Timings

_GATES = ("token_agreement", "kl_divergence", "perplexity_ratio", "word_error_rate")
DEFAULTS = {
    grade: dict(zip(_GATES, limits))
    for grade, limits in {
        "fp32": (0.97, 1e-4, 1.01, 0.02),
        "fp16": (0.9, 0.02, 1.05, 0.05),
        "int8": (0.8, 0.06, 1.1, 0.1),
        "int4": (0.6, 0.4, 1.6, 0.25),
    }.items()
}
_AT_LEAST = ("token_agreement", "tokens_per_second")


def token_scores(expected: Iterable[Arrays], outputs: Iterable[Arrays]) -> dict[str, float]:
    """Means over the tokens of the source's replies, each given the source's reply so far."""
    tables = []
    for want, got in zip(expected, outputs):
        reply, ours = want[names.REPLY], got[names.LOGITS]
        p, q = (_log_softmax(logits) for logits in (want[names.LOGITS], ours))
        with np.errstate(invalid="ignore"):
            divergence = np.where(np.isneginf(p), 0, np.exp(p) * (p - q)).sum(-1)
        rows = np.arange(len(reply))
        agrees = (ours.argmax(-1) == reply) & ~np.isnan(ours).any(-1)
        tables.append(np.stack([agrees, divergence, -p[rows, reply], -q[rows, reply]], axis=1))
    means = np.nan_to_num(np.concatenate(tables).mean(0), nan=np.inf, posinf=np.inf)
    with np.errstate(over="ignore"):
        source, target = np.exp(means[2:])
    return {
        "token_agreement": float(means[0]),
        "kl_divergence": max(float(means[1]), 0),
        "source_perplexity": float(source),
        "perplexity": float(target),
        "perplexity_ratio": float(target / source),
    }


def _log_softmax(logits: Array) -> Array:
    with np.errstate(invalid="ignore"):
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def word_error_rate(pairs: Iterable[tuple[str, str]]) -> float:
    """The words to change, add or drop, over the source's. Case and punctuation do not count."""
    edits = count = 0
    for source, target in pairs:
        want, got = (re.findall(r"[\w']+", text.casefold()) for text in (source, target))
        edits, count = edits + _edits(want, got), count + len(want)
    return edits / max(count, 1)


def _edits(a: Sequence[str], b: Sequence[str]) -> int:
    row = list(range(len(b) + 1))
    for i, word in enumerate(a, 1):
        above, row = row, [i]
        for j, other in enumerate(b):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def speeds(timings: Timings | None) -> dict[str, float]:
    if not timings or not timings.total_ms or not timings.first_token_ms:
        return {}
    return {
        "first_token_ms": float(np.median(timings.first_token_ms)),
        "tokens_per_second": 1e3 / max(float(np.median(timings.total_ms)), 1e-6),
    }


def score_checks(
    scores: Mapping[str, float], gates: Gates, grade: str, basis: str, output: str | None = None
) -> Iterator[Check]:
    """`basis` says what the scores were measured on."""
    for gate, default in DEFAULTS[grade].items():
        if gate in scores:
            asked = getattr(gates, gate)
            detail = basis if asked is not None else f"{grade} default; {basis}"
            check = _check(gate, "accuracy", default if asked is None else asked, output)
            yield decide(check, scores[gate], detail)


def speed_checks(measured: Mapping[str, float], gates: Gates) -> Iterator[Check]:
    for gate, value in measured.items():
        if (limit := getattr(gates, gate)) is not None:
            yield decide(_check(gate, "latency", limit), value)


def _check(
    gate: str, kind: Literal["accuracy", "latency"], limit: float, output: str | None = None
) -> Check:
    return Check(
        gate, kind, limit=limit, bound="min" if gate in _AT_LEAST else "max", output=output
    )


def unmeasured(gates: Gates, measured: Iterable[Check], why: str, why_no_time: str) -> list[Check]:
    """The gates on generated tokens that the user wrote, and that nothing has measured."""
    done = {check.gate for check in measured}
    kinds: dict[str, Literal["accuracy", "latency"]] = dict.fromkeys(_GATES, "accuracy")
    kinds |= dict.fromkeys(("first_token_ms", "tokens_per_second"), "latency")
    return [
        replace(_check(gate, kind, limit), detail=why if kind == "accuracy" else why_no_time)
        for gate, kind in kinds.items()
        if gate not in done and (limit := getattr(gates, gate)) is not None
    ]
