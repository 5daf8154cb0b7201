"""The failures that a user can cause and mend."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_MOST_LISTED = 12


def listed(names: Sequence[str]) -> str:
    """Names for a message, with a count of those that a long list leaves out."""
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


@dataclass(frozen=True)
class Finding:
    """Something to say about one node of the source model."""

    node: str
    operator: str
    reason: str
    remedy: str = ""

    @property
    def subject(self) -> str:
        return f'{self.operator} "{self.node}"' if self.node else self.operator

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}" + (f". {self.remedy}" if self.remedy else "")


class InputError(Exception):
    """Bad input: exit status 2. The message says where, what was found and what to do."""


class Refusal(InputError):
    """A model that cannot be converted faithfully, with every offending node."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(dict.fromkeys(findings))
        lines = "".join(f"\n  {finding}" for finding in self.findings)
        super().__init__(f"the model cannot be converted:{lines}")


class Unsupported(Exception):
    """Raised for the node at hand. Whoever walks the graph gathers these into one Refusal."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
