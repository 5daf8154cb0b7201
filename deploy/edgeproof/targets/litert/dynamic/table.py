"""The table of restatements."""

from edgeproof.graph.dispatch import Table

restates = Table()
"""Each function takes the node, and returns None where it is in the form that is lowered."""
