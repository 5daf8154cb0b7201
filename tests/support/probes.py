import re

from edgeproof.targets import load_prober


def only_probes(monkeypatch, target, pattern):
    """Have `qualify` run only the probes whose names match."""
    prober = load_prober(target)
    every = prober.probes
    monkeypatch.setattr(
        prober, "probes", lambda *given: [x for x in every(*given) if re.search(pattern, x.name)]
    )
