"""One check of a node, as the history takes it in, and what the history adds to its verdict."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cudadiag.backend.devices.health.policy import Policy
from cudadiag.backend.devices.history.records import Card
from cudadiag.backend.devices.model import Device, Node
from cudadiag.backend.devices.readings import Readings
from cudadiag.backend.devices.record import Reason
from cudadiag.backend.devices.retest import Effort
from cudadiag.backend.nvidia.identity import PciAddress
from cudadiag.report import Finding, Metric, NotChecked, Result


class State(NamedTuple):
    """The directory of --state. `as_json` gives a result as the history is to keep it."""

    directory: str
    as_json: Callable[[Result], str]


class Visit(NamedTuple):
    """`gpus` are those that the check answers for, and `started` is from before they were read.

    `after` has the readings after a load, by UUID. `loaded` has the GPUs of which every slice
    had a run with a verdict, and `level` says of what kind. `as_json` gives the report that some
    findings would make. A check that runs nothing has no `effort`.
    """

    node: Node
    gpus: Sequence[Device]
    findings: Sequence[Finding]
    not_checked: Sequence[NotChecked]
    policy: Policy
    started: float
    as_json: Callable[[Sequence[Finding]], str]
    after: Mapping[str, Readings] = {}
    loaded: Collection[str] = ()
    level: str = ""
    seed: int | None = None
    effort: Effort | None = None


class Remembered(NamedTuple):
    """The check's findings as the history leaves them, and gauges for all of the node's cards."""

    findings: Sequence[Finding]
    not_checked: Sequence[NotChecked]
    metrics: Sequence[Metric] = ()


def identify(node: Node, known: Sequence[Card]) -> Iterator[tuple[Device, str]]:
    """Each GPU with its UUID. One that is lost gives none, so it is the last card seen there.

    A GPU that the driver no longer lists is among them if the kernel log names its address.
    """
    present = {gpu.uuid for gpu in node.gpus}
    absent = [card for card in known if card.uuid not in present]
    for gpu in (*node.gpus, *_unlisted(node)):
        there = last_at(gpu.pci, absent, node.system.host) if gpu.pci and not gpu.uuid else None
        if uuid := gpu.uuid or (there and there.uuid):
            yield gpu, uuid


def _unlisted(node: Node) -> Iterator[Device]:
    logged = {each.pci_bus_id for each in (node.kernel_log.events if node.kernel_log else ())}
    for address in sorted(filter(None, logged - {gpu.pci_bus_id for gpu in node.gpus})):
        gpu = Device()
        gpu.pci_bus_id = address
        gpu.lack_the_rest(Reason.LOST)
        yield gpu


def last_at(address: PciAddress, known: Sequence[Card], host: str | None) -> Card | None:
    """A container's host name changes, so another name is only the second choice."""
    there = (card for card in known if card.pci_bus_id == address.bus_id)
    return max(there, key=lambda card: (card.host == host, card.last_time), default=None)
