"""What a summary keeps of each stored report of `canary run` or `devices --check`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cudadiag.backend.devices.retest import Effort
from cudadiag.backend.inputs.reports.documents import Position
from cudadiag.report import Action, NotChecked, Status

ACTIVE, PASSIVE = "canary run", "devices"
FIT = (Status.PASS, Status.WARN)


class Problem(NamedTuple):
    """A finding that needs attention, without its evidence.

    One that is `lasting`, such as a wrong result, is cleared by no pass of the same card.
    """

    id: str
    status: Status
    subject: str
    summary: str
    remedy: str = ""
    action: Action = Action.NONE
    lasting: bool = False

    @property
    def stays_with_the_host(self) -> bool:
        """Wrong copies on every card, which no other card in their place would cure."""
        return self.lasting and self.subject == "host"


class Acknowledgement(NamedTuple):
    """`closed` has the ids of the faults that it closed. With none, it answers for any."""

    uuid: str
    time: float
    closed: tuple[str, ...]


class PeerGroup(NamedTuple):
    """What two cards must share for their speeds to be compared.

    `model` is the PCI device ID, or else the name, or else a class of memory size. `level` counts
    because a long load holds a card at its power limit, and `version` because our kernels change.
    """

    model: str | int = ""
    sm_total: int = 0
    level: str = ""
    version: str = ""


class Limits(NamedTuple):
    """What a card's speed was held to. A power limit of 0 is not known."""

    power_w: float = 0.0
    clocks_locked: bool = False


class Build(NamedTuple):
    """A card under the keys of a baseline. None is not known, and a free clock is 0."""

    nvlinks: int | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    power_limit_w: float | None = None
    locked_clock_mhz: int | None = None
    vbios: str | None = None


class Card(NamedTuple):
    """A GPU or a MIG slice, with its speed in each check.

    `gpu_uuid` is the whole GPU's, and is empty for a slice whose report does not give it. A card
    is `held_back` by a power cap or locked clocks, or perhaps shared if its report does not say.
    """

    uuid: str
    gpu_uuid: str
    name: str
    pci_bus_id: str
    peer_group: PeerGroup = PeerGroup()
    rates: Mapping[str, float] = {}
    held_back: bool = False
    limits: Limits = Limits()
    build: Build = Build()

    @property
    def model_name(self) -> str:
        """A slice's name is its GPU's and a profile."""
        return self.name.partition(" MIG ")[0]

    @property
    def is_slice(self) -> bool:
        return self.uuid != self.gpu_uuid

    @property
    def gpu(self) -> "Card":
        """The whole GPU, if the report says which it is."""
        if self.is_slice and self.gpu_uuid:
            return Card(self.gpu_uuid, self.gpu_uuid, self.model_name, self.pci_bus_id)
        return self

    @property
    def place(self) -> str:
        """What another card takes over when it replaces this one. Slices share an address."""
        return self.uuid if self.is_slice else self.pci_bus_id or self.uuid


@dataclass(frozen=True, eq=False)
class Run:
    """One report of one host.

    Unless it is `dated`, `time` is only the latest at which it can have run. `passed` has the ids
    that passed and `gaps` those not checked, by subject. The counts of GPUs are 0 if the run has
    none. `gpus_in_node` is given only if no container or scheduler can have hidden any. Only a
    `whole` run judges unlisted GPUs, and one that is `confined` does not know of them all.
    """

    position: Position
    host: str
    time: float
    dated: bool
    command: str
    status: Status
    driver: str
    rehearsal: bool
    cards: Sequence[Card]
    problems: Sequence[Problem]
    passed: Mapping[str, tuple[str, ...]]
    gaps: Mapping[str, tuple[str, ...]]
    not_checked: Sequence[NotChecked]
    acknowledgements: Sequence[Acknowledgement]
    gpus_present: int
    gpus_expected: int
    gpus_in_node: int
    whole: bool
    confined: bool
    effort: Effort

    @property
    def has_every_slice(self) -> bool:
        return self.whole and not self.confined

    @cached_property
    def card_at(self) -> dict[str, Card]:
        """The cards, and the whole GPUs of slices, by UUID and by place."""
        cards = (*(card.gpu for card in self.cards if card.is_slice), *self.cards)
        return {key: card for card in cards for key in (card.place, card.uuid)}

    @cached_property
    def problems_of(self) -> dict[str, list[Problem]]:
        """The problems by subject."""
        problems = defaultdict(list)
        for problem in self.problems:
            problems[problem.subject].append(problem)
        return dict(problems)

    def successor(self, card: Card) -> Card | None:
        """The same card in this run, or else its whole GPU, or else the one that has its place."""
        keys = card.uuid, card.gpu.uuid, card.gpu.place
        return next(filter(None, map(self.card_at.get, keys)), None)
