"""The sentences that the terminal, the page and the JUnit file share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from pathlib import Path

from edgeproof.checks import power
from edgeproof.checks.gates import Check, Status
from edgeproof.contract import PlacedNode, Placement
from edgeproof.errors import Finding, plural
from edgeproof.graph.ports import Port, Shape
from edgeproof.report.model import Latency, Reply, Report, SignatureResult
from edgeproof.report.text import number, size
from edgeproof_runners.base import Stretch
from edgeproof_runners.nvidia.binding import TYPE_NAMES

_WORST_FIRST: tuple[Status, ...] = ("failed", "not checked", "passed")
_NODES_NAMED = 2


def title(report: Report) -> str:
    device = "" if report.device == report.target else f" ({report.device})"
    wide = report.settings.get("accumulate") == "fp32" and report.precision != "fp32"
    precision = report.precision + " with fp32 sums" * wide
    return f"{Path(report.job).stem} for {report.target}{device} in {precision}"


def worst_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _WORST_FIRST.index(check.status))


def tally(report: Report) -> str:
    counts = Counter(check.status for check in report.checks)
    parts = [f"{counts[s]} {s}" for s in _WORST_FIRST if counts[s]]
    strict = report.verdict == "failed" and not counts["failed"]
    return f"{plural(len(report.checks), 'gate')}: {', '.join(parts)}" + (
        ", which --strict does not allow" if strict else ""
    )


def conclusion(report: Report) -> str:
    """What stands beside the verdict: the gates, how values were had, and where the model runs."""
    gates = tally(report) if report.on else "converted only"
    gates += "" if report.values == "measured" else f", on {report.values} values"
    where = placement(report.placement)
    return f"{gates}; {where if is_known(report.placement) else 'placement unknown'}"


def gate_name(check: Check) -> str:
    name = check.gate if check.output is None else f"{check.gate} of {check.output}"
    return f"{name} in {check.signature}" if check.signature else name


def limit(check: Check) -> str:
    sign = "<=" if check.bound == "max" else ">="
    return "" if check.limit is None else f"{sign} {number(check.limit)}"


def is_known(placed: Placement) -> bool:
    """Nothing is predicted of another tool's file."""
    return placed.evidence == "observed" or bool(placed.nodes)


def placement(placed: Placement) -> str:
    if not is_known(placed):
        return "unknown"
    if placed.fallback_nodes and not placed.partitions:
        return f"nothing on the {placed.accelerator} ({placed.evidence})"
    if not placed.fallback_nodes:
        where = f"wholly on the {placed.accelerator}"
    else:
        where = f"{plural(placed.fallback_nodes, 'node')} off the {placed.accelerator}"
        if on := sum(node.accelerated for node in placed.nodes):
            where += f" and {on} on it"
    return f"{where}, in {plural(placed.partitions, 'partition')} ({placed.evidence})"


def latency(times: Latency) -> str:
    figures = {"p50": times.p50_ms, "p90": times.p90_ms, "p99": times.p99_ms, "min": times.min_ms}
    text = ", ".join(f"{name} {number(ms)}" for name, ms in figures.items())
    apart = {"load": times.load_ms, "compile": times.compile_ms}
    return f"{text} ms over {plural(len(times.samples_ms), 'run')}" + "".join(
        f"; {name} {number(ms)} ms" for name, ms in apart.items() if ms is not None
    )


def sustained(stretches: Sequence[Stretch]) -> str:
    first, worst = stretches[0], power.sustained_p50_ms(stretches)
    hottest = max((stretch.temperature_c or 0 for stretch in stretches), default=0)
    return (
        f"p50 {number(first.p50_ms)} ms at first and {number(worst)} ms at worst, "
        f"over {number(stretches[-1].end_s)} s" + f"; up to {number(hottest)} °C" * bool(hottest)
    )


def power_drawn(report: Report) -> str:
    energy = power.energy_mj(report.state, report.latency.samples_ms if report.latency else ())
    return f"{number(power.watts(report.state))} W, {number(energy)} mJ an inference" * bool(energy)


def software_time(times: Latency) -> str:
    return f"no latency, as the GPU is software: {latency(times)}"


def other_latencies(report: Report) -> list[str]:
    return [
        f"{name}: p50 {number(times.p50_ms)}, p99 {number(times.p99_ms)} ms"
        for name, times in report.other_latencies.items()
    ]


def speed_ups(report: Report) -> list[str]:
    if not report.latency or not report.latency.p50_ms:
        return []
    return [
        f"{base.p50_ms / report.latency.p50_ms:.2f}x against {name} (p50 {number(base.p50_ms)} ms)"
        for name, base in report.baselines.items()
    ]


def signature(own: SignatureResult) -> str:
    inputs = ", ".join(f"{p.name_in_file} {list(p.shape)}" for p in own.inputs[:_NODES_NAMED])
    facts = [
        inputs + f" and {len(own.inputs) - _NODES_NAMED} more" * (len(own.inputs) > _NODES_NAMED),
        f"{plural(own.fallback_nodes, 'node')} off the accelerator" * bool(own.fallback_nodes),
        f"p50 {number(own.latency.p50_ms)} ms" if own.latency else "",
    ]
    return f"{own.name}: {'; '.join(filter(None, facts))}"


def token_scores(scores: Mapping[str, float]) -> str:
    sentences = {
        "token_agreement": f"{scores.get('token_agreement', 0):.1%} of next tokens agree",
        "kl_divergence": "KL divergence {kl_divergence}",
        "perplexity": "perplexity {perplexity} against the source's {source_perplexity}",
        "word_error_rate": "word error rate {word_error_rate}",
        "first_token_ms": "first token in {first_token_ms} ms",
        "tokens_per_second": "{tokens_per_second} tokens a second",
    }
    figures = {name: number(value) for name, value in scores.items()}
    return "; ".join(text.format(**figures) for name, text in sentences.items() if name in scores)


def reply_texts(reply: Reply) -> Iterator[tuple[str, str, str]]:
    """Who said it, the part that is the source's too, and the rest."""
    sides = {
        "Source": reply.source,
        "model.tflite": reply.target,
        "model.tflite on the CPU": reply.host,
        "model.litertlm": reply.bundle,
    }
    for label, text in sides.items():
        if text is not None:
            same = commonprefix([reply.source, text])  # noqa: RUF071 (these are no paths)
            yield label, same, text[len(same) :]


def named_port(mapped: Port, report: Report) -> str:
    name = f"{mapped.renamed} (source: {mapped.name})" if mapped.renamed else mapped.name
    text = f"{name}: {port(mapped)}"
    for own in (x for x in report.engine_ports if x.name == mapped.name_in_file):
        plain = f"{TYPE_NAMES.get(mapped.dtype, mapped.dtype)}:chw"
        text += f"; the engine has {own.format}" * (own.format != plain)
        text += f" in steps of {number(own.scale)}" * bool(own.scale)
    return text


def port(mapped: Port) -> str:
    """The converted model's form, and the source's where that differs."""
    if mapped.omitted:
        return f"left out (source: {_tensor(mapped.source_dtype, mapped.source_shape)})"
    source, form = (
        _tensor(mapped.source_dtype, mapped.source_shape),
        _tensor(mapped.dtype, mapped.shape),
    )
    form += ", channels last" * mapped.channels_last + ", raw pixels" * bool(mapped.normalization)
    return form if form == source else f"{form} (source: {source})"


def warnings(report: Report) -> list[str]:
    lines = [*report.warnings]
    if report.throttled:
        lines.append("The device was throttled, so its times are slower than its best.")
    if report.on and report.samples.random:
        lines.append("The samples were random. Give real ones with --inputs or `samples:`.")
    return lines


def node(placed: PlacedNode) -> str:
    return str(_grouped([_finding(placed)])[0])


@dataclass(frozen=True)
class Remark:
    """One thing to say, and the nodes of which it is said."""

    text: str
    nodes: tuple[str, ...] = ()

    @property
    def is_abridged(self) -> bool:
        return len(self.nodes) > _NODES_NAMED

    def __str__(self) -> str:
        named = ", ".join(self.nodes[:_NODES_NAMED])
        named += f" and {len(self.nodes) - _NODES_NAMED} more" if self.is_abridged else ""
        return ": ".join(filter(None, (named, self.text)))


def remarks(report: Report) -> dict[str, list[Remark]]:
    """What there is to say of single nodes, under headings."""
    name = report.placement.accelerator
    surprises = (
        replace(_finding(n), reason=f"ran on the {name}") if n.accelerated else _finding(n)
        for n in report.mispredicted
    )
    return {
        f"Off the {name}": _grouped(
            _finding(n) for n in report.placement.nodes if not n.accelerated
        ),
        "Not where predicted": _grouped(surprises),
        "Notes on the conversion": _grouped(report.notes),
        "The search for a precision": list(map(Remark, report.search)),
    }


def _finding(placed: PlacedNode) -> Finding:
    return Finding(placed.source, placed.operator, placed.reason, placed.remedy)


def _grouped(findings: Iterable[Finding]) -> list[Remark]:
    nodes: dict[str, list[str]] = {}
    for finding in dict.fromkeys(findings):
        text = ". ".join(filter(None, (finding.reason, finding.remedy)))
        nodes.setdefault(text, []).append(finding.subject)
    return [Remark(text, tuple(names)) for text, names in nodes.items()]


def record(report: Report) -> Iterator[tuple[str, object]]:
    """What it takes to repeat the job."""
    for label, ports in (("Input", report.inputs), ("Output", report.outputs)):
        yield from ((label, named_port(mapped, report)) for mapped in ports)
    yield from (("Signature", signature(own)) for own in report.signatures)
    for label, files in (("Source", report.source), ("Converted", report.converted)):
        yield from ((label, f"{f.name}, {size(f.bytes)}, SHA-256 {f.sha256}") for f in files)
    if report.software_time:
        yield "Time", software_time(report.software_time)
    if report.peak_memory_bytes:
        yield "Peak memory", size(report.peak_memory_bytes)
    yield from report.state.items()
    yield "Versions", ", ".join(f"{name} {version}" for name, version in report.versions.items())
    yield "Created", report.created


def _tensor(dtype: str, shape: Shape) -> str:
    return f"{dtype}[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
