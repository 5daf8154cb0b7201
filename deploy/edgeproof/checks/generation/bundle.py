"""The bundle is another file than model.tflite, so it is run too: in LiteRT-LM, as an app would."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeproof.checks.gates import Check, decide
from edgeproof.checks.generation.replies import agreement_with
from edgeproof.checks.generation.scores import score_checks
from edgeproof.graph.ir import Array
from edgeproof.profile.gates import Gates
from edgeproof.sources.generator import Generator
from edgeproof_runners.base import DeviceError
from edgeproof_runners.host import chat


@dataclass(frozen=True)
class Exchange:
    message: str
    prompt: Array
    reply: Array
    """The source's."""
    most: int


def bundle_checks(
    bundle: Path, generator: Generator, exchanges: Sequence[Exchange], gates: Gates, grade: str
) -> tuple[list[Check], list[str]]:
    """And the bundle's reply in each exchange."""
    if not (runtime := chat.runtime()) or not exchanges:
        why = "no prompt is text" if runtime else "it needs pip install 'edgeproof[language]'"
        return [Check("chat", "accuracy", output=bundle.name, detail=why)], []
    try:
        turns = chat.chat(bundle, [(x.message, x.most) for x in exchanges])
    except DeviceError as error:
        return [Check("chat", "accuracy", "failed", output=bundle.name, detail=str(error))], []
    same = [turn.prompt == x.prompt.tolist() for turn, x in zip(turns, exchanges)]
    check = Check("prompt_agreement", "accuracy", limit=1, bound="min", output=bundle.name)
    checks = [
        decide(check, float(np.mean(same)), "its template and tokenizer against the source's")
    ]
    agreed: list[bool] = []
    for turn, x in zip(turns, exchanges):
        if turn.reply == generator.text(x.reply.tolist()):
            agreed += [True] * len(x.reply)
        else:
            agreed += agreement_with(generator, x.prompt, turn.reply, x.most)
    basis = f"{len(agreed)} tokens in {runtime} on this host's CPU"
    scores = {"token_agreement": float(np.mean(agreed))}
    checks += score_checks(scores, gates, grade, basis, bundle.name)
    return checks, [turn.reply for turn in turns]
