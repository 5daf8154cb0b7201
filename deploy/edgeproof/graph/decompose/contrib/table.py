"""The tables of expansions."""

from edgeproof.graph.dispatch import Table

expands = Table()
"""Each function takes its operator's name, and returns the results as standard nodes."""
expands_classical = Table()
"""The same for `ai.onnx.ml`."""
