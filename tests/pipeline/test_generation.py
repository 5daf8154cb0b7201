"""Decoders of several layouts, small and with random weights, from a folder to their tokens."""

import json

import numpy as np
import pytest
import soundfile
import transformers

import edgeproof
from edgeproof.checks.generation.scores import word_error_rate
from edgeproof.graph.generation.cache import Caches
from edgeproof.targets.litert import bundle
from tests.support.commands import edgeproof as run_command
from tests.support.commands import write
from tests.support.decoders import save_decoder
from tests.support.hub import (
    VOCABULARY,
    no_child,  # noqa: F401
    save_hub_model,
    save_tokenizer,
)

pytestmark = pytest.mark.usefixtures("no_child")
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<' + m['role'] + '>' + m['content'] + '\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)
COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 0, "initializer_range": 0.2}
GROUPED = COMMON | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
}
LAYOUTS = {
    "LlamaForCausalLM": GROUPED | {"tie_word_embeddings": True},
    "Qwen3ForCausalLM": GROUPED,
    "Gemma2ForCausalLM": GROUPED | {"sliding_window": 8, "tie_word_embeddings": False},
    "GPT2LMHeadModel": COMMON | {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 64},
}
PROFILE = """\
model: hf:net
generate: {context: 64, prefill: [4, 16], tokens: 10}
samples: prompts.txt
targets: {android: %s}
"""


def prepare(folder, kind, settings, target="{precision: fp32}"):
    model = save_hub_model(folder / "net", kind, **settings)
    save_tokenizer(folder / "net", chat_template=TEMPLATE)
    write(folder / "prompts.txt", 'How far is it?\r\n\r\n  Why "so"?\n')
    write(folder / "job.yaml", PROFILE % target)
    return model, folder / "job.yaml"


def own_reply(model, folder, message):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    turn = [{"role": "user", "content": message}]
    prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=10, do_sample=False)
    return tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)


def failures(report):
    return [check for check in report.checks if check.status != "passed"]


@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_decoder_generates_the_sources_tokens_on_the_delegate(project, gpu_runner, kind):
    model, profile = prepare(project, kind, LAYOUTS[kind])
    report = edgeproof.run(profile, "android", out="out")
    assert not failures(report)
    assert [own.name for own in report.signatures] == ["prefill_4", "prefill_16", "decode"]
    assert (report.placement.evidence, report.placement.fallback_nodes) == ("observed", 0)
    reply = report.generated.replies[0]
    assert reply.target == reply.host == own_reply(model, project / "net", "How far is it?")
    assert {c.gate for c in report.checks if c.output == "model.litertlm"} == {
        "prompt_agreement",
        "token_agreement",
    }
    weights = sum(parameter.numel() for parameter in model.parameters()) * 4
    assert (project / "out/model.tflite").stat().st_size < weights + 150_000


def test_one_command_needs_no_profile_and_narrow_weights_keep_the_tokens(project, gpu_runner):
    prepare(
        project, "LlamaForCausalLM", LAYOUTS["LlamaForCausalLM"] | {"max_position_embeddings": 96}
    )
    said = run_command("android", "hf:net", "--out", "half")
    assert "prefill_48" in said
    assert "model.litertlm" in said
    write("small.yaml", "model: hf:net\ntargets: {android: {weights: int8}}")
    report = edgeproof.run("small.yaml", "android", out="small")
    assert not failures(report)
    assert 0 < report.generated.scores["kl_divergence"] < 0.06
    assert "What it generates" in (project / "small/report.html").read_text()
    assert "kl_divergence" in run_command("compare", "half", "small", status=0)


def test_a_cache_that_is_written_at_the_wrong_place_fails(project, monkeypatch):
    _, profile = prepare(project, "LlamaForCausalLM", LAYOUTS["LlamaForCausalLM"])
    plain = Caches.__init__
    monkeypatch.setattr(Caches, "__init__", lambda self, at, size: plain(self, at * 0, size))
    report = edgeproof.run(profile, "android", out="out", on="host-cpu")
    assert {(c.gate, c.output) for c in failures(report)} >= {
        ("token_agreement", None),
        ("kl_divergence", None),
        ("token_agreement", "model.litertlm"),
    }


def test_a_template_that_gives_another_prompt_fails(project, monkeypatch):
    _, profile = prepare(project, "GPT2LMHeadModel", LAYOUTS["GPT2LMHeadModel"])
    monkeypatch.setattr(bundle, "_template", lambda _: "{{ messages[0].content[0].text }}")
    report = edgeproof.run(profile, "android", out="out", on="host-cpu")
    assert "prompt_agreement" in {check.gate for check in failures(report)}


@pytest.mark.parametrize("form", ["optimum", "grouped"])
def test_an_export_with_past_and_present_generates(project, gpu_runner, form):
    save_decoder(project / "net/onnx/model.onnx", form)
    gates = "{tokens_per_second: 5, word_error_rate: 0, cosine: 0.9}"
    text = "model: net/onnx/model.onnx\ngenerate: {context: 48, prefill: 8}\n"
    write("job.yaml", text + f"targets: {{android: {{gates: {gates}}}}}")
    report = edgeproof.run("job.yaml", "android", out="out")
    assert {(check.gate, check.status) for check in failures(report)} == {
        (gate, "not checked") for gate in ("tokens_per_second", "word_error_rate", "cosine")
    }
    assert report.placement.fallback_nodes == 0
    assert any("no tokenizer" in note.reason for note in report.notes)


def test_an_export_gets_a_bundle_from_the_tokenizer_above_it(project):
    save_decoder(project / "net/onnx/model.onnx", "grouped")
    save_tokenizer(project / "net")
    write("net/config.json", json.dumps({"eos_token_id": 0, "max_position_embeddings": 48}))
    write("job.yaml", "model: net/onnx/model.onnx\ngenerate: {tokens: 8}\nsamples: a.txt")
    write("a.txt", "Once upon a time")
    report = edgeproof.run("job.yaml", "android", out="out", on="host-cpu", precision="fp32")
    assert not failures(report)
    assert report.generated.replies[0].bundle is not None
    write("a.txt", "Once upon a time" * 4)
    with pytest.raises(edgeproof.InputError, match=r"a\.txt:1: it has 64 tokens"):
        edgeproof.run("job.yaml", "android", out="out")


@pytest.mark.parametrize("fixed", [{"past": 3}, {"length": 1}])
def test_an_export_for_one_position_is_refused(project, fixed):
    save_decoder(project / "step.onnx", "optimum", **fixed)
    write("job.yaml", "model: step.onnx\ngenerate: true")
    assert "left open" in run_command("android", "job.yaml", status=2)


def test_speech_is_encoded_once_and_gated_on_its_words(project, gpu_runner):
    sizes = {"d_model": 32, "num_mel_bins": 80, "max_source_positions": 50}
    sizes |= {"max_target_positions": 24, "decoder_start_token_id": 1, "pad_token_id": 0}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
    settings = COMMON | sizes | {"init_std": 0.3, "begin_suppress_tokens": None}
    save_hub_model(project / "net", "WhisperForConditionalGeneration", **settings)
    save_tokenizer(project / "net")
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained(project / "net")
    soundfile.write("a.wav", np.sin(np.arange(8000) ** 1.5 / 900), 8000)
    report = edgeproof.run("hf:net", "android", inputs="a.wav", precision="fp32", out="out")
    assert not failures(report)
    assert report.generated.scores["word_error_rate"] == 0
    encode, decode = report.signatures
    assert [port.name for port in encode.inputs] == ["input_features"]
    assert {port.name for port in encode.outputs} < {port.name for port in decode.inputs}


@pytest.mark.parametrize(
    ("heard", "rate"),
    [
        ("Turn the lights on.", 0),
        ("turn lights on", 0.25),
        ("burn the lights on now", 0.5),
        ("", 1),
    ],
)
def test_the_word_error_rate_counts_edits(heard, rate):
    assert word_error_rate([(" turn the LIGHTS on", heard)]) == rate
