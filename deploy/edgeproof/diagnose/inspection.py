"""What a model is made of and what each target would make of it, before anything runs."""

import tempfile
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import get_args

from edgeproof.contract import Placement
from edgeproof.errors import InputError, plural
from edgeproof.graph.ir import Value
from edgeproof.graph.trace.containers import Item, describe
from edgeproof.graph.trace.syntax import Block
from edgeproof.pipeline.opening import open_stages
from edgeproof.pipeline.plan import Options, Plan, make_plan
from edgeproof.profile.base import TargetName
from edgeproof.profile.reader import find_device, read_device
from edgeproof.report import cost, wording
from edgeproof.report.text import printable, printable_lines, size, table
from edgeproof.samples import open_samples
from edgeproof.sources.opening import open_source
from edgeproof.sources.prepare import infer_types
from edgeproof.sources.source import Source

_TARGETS = get_args(TargetName)
_NAMES_SHOWN, _COSTLIEST_SHOWN = 3, 5


def inspect(
    path: Path, target: TargetName | None, options: Options, *, in_full: bool
) -> Iterator[str]:
    """Sections of text. What cannot be converted is a finding here, and no error."""
    every = read_device(find_device(options.device)).targets if options.device else _TARGETS
    plans = [make_plan(path, name, options) for name in ([target] if target else every)]
    profile = plans[0].request.profile
    source = open_source(profile)
    shapes = open_samples(source, profile).shapes if profile.samples else {}
    values, findings = infer_types(source, profile, shapes)
    facts = f"opset {source.opset}, {size(source.weight_bytes)} of weights"
    yield f"{printable(source.name)}: {facts}"
    yield from _types(source, values, in_full)
    yield _operators(source)
    if any(values.get(name) is None for name in source.output_names):
        yield _section("No target can take", map(printable, findings))
    else:
        yield from (_outlook(plan, source, in_full) for plan in plans)


def _section(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(textwrap.indent(line, "  ") for line in lines)])


def _types(source: Source, values: Mapping[str, Item | None], in_full: bool) -> Iterator[str]:
    made = [name for statement in source.main.statements for name in statement.outputs if name]
    inner = [name for name in made if name not in source.main.outputs]
    containers = [name for name in inner if values[name] and not isinstance(values[name], Value)]
    groups = {"Inputs": list(source.inputs), "Outputs": source.output_names}
    groups |= {"Inside": inner} if in_full else {"Containers inside": containers}
    for heading, names in groups.items():
        if names:
            yield _section(heading, [table((name, describe(values.get(name))) for name in names)])


def _operators(source: Source) -> str:
    def operators(block: Block) -> Iterator[str]:
        for statement in block.statements:
            yield "::".join(filter(None, statement.key))
            for body in statement.blocks:
                yield from operators(body)

    blocks = source.main, *source.functions.values()
    counts = Counter(name for block in blocks for name in operators(block))
    heading = f"Operators ({plural(counts.total(), 'node')}, constants aside)"
    return _section(heading, [table(counts.most_common())])


def _outlook(plan: Plan, source: Source, in_full: bool) -> str:
    request = plan.request
    heading = f"{plan.target} ({printable(request.device.name)}, {request.deployment.precision})"
    try:
        stages = open_stages(plan, source)
        with tempfile.TemporaryDirectory() as folder:
            artifact = stages.convert(Path(folder))
    except InputError as error:
        return _section(heading, [printable_lines(error)])
    lines = _placement("Converted", artifact.placement, in_full)
    if plan.target == "dla":
        from edgeproof.targets.tensorrt.dla.target import placement_before

        before = placement_before(stages.graph, request)
        lines = [*_placement("As exported", before, in_full), *lines]
        if artifact.placement.fallback_nodes or artifact.placement.partitions > 1:
            from edgeproof.diagnose.cuts import suggested_cut

            lines += map(printable, suggested_cut(stages, artifact.placement))
    if artifact.cost:
        lines.append(f"Cost: {cost.summary(artifact.cost)}")
        costliest = cost.costliest(artifact.cost)[: None if in_full else _COSTLIEST_SHOWN]
        for label, nodes in (("Costliest", costliest), ("Dearer", cost.dearer(artifact.cost))):
            lines += (f"  {label}: {printable(line)}" for line in nodes)
    return _section(heading, [*lines, *(f"Note: {printable(note)}" for note in artifact.notes)])


def _placement(label: str, placement: Placement, in_full: bool) -> list[str]:
    """The nodes that fall back, grouped by their reason."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for node in placement.nodes:
        if not node.accelerated:
            why = ". ".join(filter(None, (node.reason, node.remedy)))
            groups[why].append(f'{node.operator} "{node.source}"')
    lines = [f"{label}: {wording.placement(placement)}{cost.share(placement)}"]
    for why, nodes in groups.items():
        names = list(dict.fromkeys(nodes))
        if not in_full and len(names) > _NAMES_SHOWN:
            names = [*names[:_NAMES_SHOWN], f"and {len(names) - _NAMES_SHOWN} more"]
        lines += [f"  {printable(why)}", f"    {printable(', '.join(names))}"]
    return lines
