"""What a later check must do to clear a problem. A card's history and a summary both go by it."""

from collections.abc import Collection
from typing import NamedTuple

from cudadiag.backend.devices.events import Series
from cudadiag.backend.devices.health.engine import COUNTERS
from cudadiag.backend.devices.health.rules import AREAS, LOAD_FINDINGS, RULES

MUST_PASS_AGAIN = frozenset((
    "node.count", "baseline.gpus", "baseline.driver", "speed.floor", "speed.sm", "speed.gpu",
    "speed.baseline", *LOAD_FINDINGS.values(),
))  # fmt: skip
"""A run may leave these out and still pass, so its pass alone does not show them fixed."""
HOST_IS_SUSPECT = "the host is suspect, since every GPU's copies were"
_OF_THE_LOG = (Series.XID, Series.SXID, "log")
_SEEN_AT_REST = (*AREAS, *_OF_THE_LOG, "gpu")
_GROWING_WITH_LOAD = ("speed", "burn", "temperature", "nvlink")
# These few of those areas are the same under any load.
_STATES = ("speed.limits", "nvlink.down", "nvlink.none")
_OF_A_RISE = frozenset(rule.id for rule in RULES if "{rise_" in rule.says)


class Effort(NamedTuple):
    """How hard a run works a card. They sort as quick, full, and burn-ins by their length."""

    duration_s: float = 0.0
    full: bool = False

    @classmethod
    def of(cls, duration_s: float, full: bool) -> "Effort":
        return cls(duration_s, full and not duration_s)

    @property
    def run(self) -> str:
        """The lightest such run, as its command line."""
        option = f" --duration {self.duration_s:g}" if self.duration_s else " --level full"
        return f"'cudadiag canary run{option * (self > Effort())}'"


def is_of_the_log(id: str) -> bool:
    return id.partition(".")[0] in _OF_THE_LOG


def needs_load(id: str) -> bool:
    """Whether only `canary run` can make this finding on a card."""
    return id.partition(".")[0] not in _SEEN_AT_REST


def goes_unseen(id: str, loaded: bool, said: Collection[str]) -> bool:
    """Whether a later check was blind to a card's problem, by the ids of its gaps and findings.

    A problem that is `loaded` needs a load like the one that found it.
    """
    area = id.partition(".")[0]
    needs_partner = id == "transfer.peer" or (loaded and area == "nvlink")
    blinding = {
        area: area in AREAS and id not in _OF_A_RISE,
        COUNTERS: id in _OF_A_RISE,
        "nvlink.traffic": needs_partner,
        "fabric.starting": area == "fabric",
    }
    return id in said or any(applies and each in said for each, applies in blinding.items())


def needs_as_much(id: str, failed: bool, effort: Effort) -> bool:
    """Whether a lighter run may miss what a run of this effort found on a card.

    Heat, speed and errors on a link depend on the load, and a card may hang only after an hour.
    """
    if id.partition(".")[0] in _GROWING_WITH_LOAD:
        return id not in _STATES
    return failed and bool(effort.duration_s) and needs_load(id)
