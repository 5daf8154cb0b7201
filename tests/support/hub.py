"""Tiny Hugging Face models with random weights, saved as a user's folder would hold them."""

import sys

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from edgeproof.sources.pytorch import session
from edgeproof.sources.pytorch.child.vision import import_torchvision

import_torchvision()

from edgeproof.sources.pytorch.child.server import Server  # noqa: E402

SPECIAL = ["<end>", "<start>"]
VOCABULARY = 256 + len(SPECIAL)


def save_tokenizer(folder, **options):
    """One token for each byte."""
    letters = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", bos_token="<start>", **options
    ).save_pretrained(folder)


def save_hub_model(folder, kind, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**settings)).eval()
    model.save_pretrained(folder)
    return model


class _InProcess:
    """Serves a Session as its child does, without the seconds that PyTorch takes to import."""

    def __init__(self):
        self._server = Server()

    def call(self, function, *arguments):
        return getattr(self._server, function)(*arguments)

    def close(self):
        pass


@pytest.fixture
def no_child(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(session, "start_child", _InProcess)
