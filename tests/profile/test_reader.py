from pathlib import Path

import pytest

from edgeproof.errors import InputError
from edgeproof.profile.document import MAX_BYTES
from edgeproof.profile.reader import built_in_devices, read_device, read_profile

CLEAN = """\
model: modèle.onnx  # réseau
inputs:
  image: {shape: [1, 3, 8, 8], mean: [0.5]}
targets:
  android:
    precision: fp32
    gates:
      max_error: 0.001
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "p.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_profile(path)

    return read


SAME = {
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16, as PowerShell writes": CLEAN.encode("utf-16"),
    "stray spaces and empty lines": CLEAN.replace(": ", " :   ").replace("\n", "  \n\n"),
    "no last line end": CLEAN.rstrip(),
    "a closing mark": f"{CLEAN}---\n",
    "a title and document marks": f"# My model\n---\n{CLEAN}...\n",
    "an exponent with no point": CLEAN.replace("0.001", "1e-3"),
    "a quoted number": CLEAN.replace("0.001", '"0.001"'),
    "one number for a list": CLEAN.replace("[0.5]", "0.5"),
    "a merged mapping": CLEAN.replace("precision: fp32", "<<: {precision: fp32}"),
    "an empty section": CLEAN + "outputs:\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content):
    assert read(content) == read(CLEAN)
    assert read(content).targets["android"].gates.max_error == 0.001


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12)
)
MISTAKES = {
    "near miss": (changed("precision", "percision"), ":6: unknown key", 'mean "precision"'),
    "key's case": (changed("gates", "Gates"), ":7: unknown key", 'mean "gates"'),
    "key under a name": (changed("shape", "shap"), ":3: unknown key", 'mean "shape"'),
    "value's case": (changed("fp32", "FP32"), ':6: targets.android.precision cannot be "FP32"'),
    "unknown target": (changed("android", "andriod"), ":5: targets cannot", 'mean "android"'),
    "duplicate": (CLEAN + "model: b.onnx\n", ':9: duplicate key "model", first on line 1'),
    "nested duplicate": (CLEAN + "      max_error: 9\n", ":9: duplicate key", "line 8"),
    "blank gate": (changed("0.001", ""), ":8:", "has no value"),
    "decimal comma": (changed("0.001", "0,001"), ":8:", "a point for decimals"),
    "a unit": (changed("max_error: 0.001", "p50_ms: 40 ms"), ":8:", "no unit"),
    "not a number": (changed("0.001", "nan"), ":8:", "finite"),
    "negative": (changed("0.001", "-1"), ":8:", "greater than or equal to 0"),
    "semicolons": (changed("1, 3, 8, 8", "1; 3; 8; 8"), ':3: inputs.image.shape.0 is "1; 3;'),
    "no brackets": (changed("[1, 3, 8, 8]", "1x3x8x8"), ":3:", "a list, such as"),
    "no model": (changed("model: modèle.onnx", ""), '"model" is missing'),
    "a bad pin": (CLEAN + "pins: {sr: fast}\n", ':9: pins.sr is "fast"', "number"),
    "tab": (changed("    precision", "\tprecision"), ":6: this is not valid YAML", "not tabs"),
    "title row": ("My model\n" + CLEAN, ":2: this is not valid YAML"),
    "two documents": (f"{CLEAN}---\n{CLEAN}", ":10: a second document starts here"),
    "latin-1": (CLEAN.encode("latin-1"), "Save it as UTF-8"),
    "empty": ("", "not a profile", "edgeproof init"),
    "a list": ("- model: a.onnx\n", "not a profile"),
    "a list as a key": ("[a]: 1\n", ":1: a key must be a name"),
    "unknown alias": ("model: *other\n", ":1:", "undefined alias"),
    "too many runs": (changed("precision: fp32", "runs: 99999999999"), ":6:", "1000000"),
    "aliases of aliases": (LAUGHS, "past the limit of 50,000 values"),
    "an alias in itself": ("a: &a [*a]\n", "alias that includes itself"),
    "a merge of itself": ("a: &a {<<: *a}\n", "alias that includes itself"),
    "deep nesting": ("a: " + "[" * 100_000, "20 levels"),
    "too large": (CLEAN + "#" * MAX_BYTES, "limit of 256 KiB"),
}


@pytest.mark.parametrize("case", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_with_its_line(read, case):
    content, *phrases = case
    with pytest.raises(InputError) as raised:
        read(content)
    for phrase in ("p.yaml", *phrases):
        assert phrase in str(raised.value)


def test_all_mistakes_come_at_once(read):
    with pytest.raises(InputError, match=r"(?s):3: .*:6: "):
        read(changed("shape", "size").replace("fp32", "fp64"))


def test_names_keep_their_spelling_and_pins_their_type(read):
    profile = read("model: 1.10\noutputs: {0495: {}, no: {}}\npins: {a: 1, b: 1e-3, c: true}")
    assert profile.model.name == "1.10"
    assert list(profile.outputs) == ["0495", "no"]
    assert list(map(repr, profile.pins.values())) == ["1", "0.001", "True"]


def test_paths_are_relative_to_the_profile(read, tmp_path):
    profile = read("model: ../m.onnx\nsamples: ~/pictures\nlabels: ~no such user.csv")
    assert profile.model == tmp_path / "../m.onnx"
    assert profile.samples == Path.home() / "pictures"
    assert profile.labels == tmp_path / "~no such user.csv"


@pytest.mark.parametrize("name", built_in_devices())
def test_built_in_devices_load_in_any_letter_case(name):
    assert read_device(name.upper()).name == name


def test_a_device_adds_to_the_one_that_it_extends(tmp_path):
    (tmp_path / "rack.yaml").write_text("extends: orin-jp6\ntensorrt: {version: 10.10}\n")
    (tmp_path / "top.yaml").write_text("extends: rack.yaml\nssh: {host: top}\n")
    device = read_device(tmp_path / "top.yaml")
    assert (device.name, device.targets, device.ssh.host) == ("top", ("dla", "cuda"), "top")
    assert (device.tensorrt.version, device.tensorrt.dla_cores) == ("10.10", 2)


BAD_DEVICES = {
    "extends: d.yaml": "d.yaml:1: .* extending itself",
    "extends: pixel8a": '(?s)d.yaml:1: .*mean "pixel-8a"',
    "extends: gone.yaml": "d.yaml:1: there is no device profile",
    "extends: android\nadb: {seriall: x}": '(?s)d.yaml:2: .*mean "serial"',
    "extends: android\nname: ../up": "d.yaml:2: name",
    "description: mine": '"targets" is missing',
}


@pytest.mark.parametrize(("content", "message"), BAD_DEVICES.items())
def test_a_bad_device_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "d.yaml").write_text(content)
    with pytest.raises(InputError, match=message):
        read_device(tmp_path / "d.yaml")
