"""Learns from the hosts that are fit what each model of GPU should be."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cudadiag.backend.canary.distribution import Distribution
from cudadiag.backend.canary.fleet.hosts import Host
from cudadiag.backend.canary.fleet.outliers import FEWEST_PEERS
from cudadiag.backend.canary.fleet.runs import FIT, Card, Run
from cudadiag.backend.canary.hardware.catalogue import TIMED
from cudadiag.backend.devices.baseline import (
    LEVELS,
    SETTINGS,
    Conditions,
    Model,
    Rate,
    Value,
    model_key,
)
from cudadiag.backend.inputs.fields import integer_in

# The share of a model's hosts that makes a value usual. Fleets mix versions, which costs little.
_USUAL_SHARE, _USUAL_SHARE_OF_VERSIONS = 0.2, 0.1
_VERSIONS = ("vbios", "driver")
# A few hosts say little of how healthy ones differ, so we assume at least this share of the median.
_SIGMA_OF_FEW = 0.03
# It counts against the locked ones, and needs no entry of its own.
_FREE_CLOCK = ("locked_clock_mhz", 0)

Holders = Mapping[Value, Sequence[str]]
"""The hosts that have each value of one setting."""


class Learnt(NamedTuple):
    """A model with its evidence.

    `rare` has the values that were left out, by setting, and `gpus` counts the cards behind each
    table of speeds.
    """

    model: Model
    hosts: Sequence[str]
    rare: Mapping[str, Holders]
    gpus: Mapping[Conditions, int]


class _Sample(NamedTuple):
    """A host's present cards of one model, as each run that was fit saw them, newest first."""

    host: Host
    seen: Sequence[tuple[Run, Card]]


def learn(hosts: Sequence[Host]) -> list[Learnt]:
    """The commonest model first."""
    samples = defaultdict(list)
    for host in hosts:
        seen, present = defaultdict(list), {card.uuid for card in host.cards}
        for run in host.current if host.status in FIT else ():
            for card in run.cards if run.status in FIT else ():
                if card.uuid in present and (key := model_key(card.model_name)):
                    seen[key].append((run, card))
        for key, own in seen.items():
            samples[key].append(_Sample(host, own))
    return [_learn(each) for each in sorted(samples.values(), key=len, reverse=True)]


def _learn(samples: Sequence[_Sample]) -> Learnt:
    holders: dict[str, dict[Value, list[str]]] = defaultdict(lambda: defaultdict(list))
    confirmed = set()
    for sample in samples:
        for key, value in dict.fromkeys(_settings(sample)):
            holders[key][value].append(sample.host.name)
            if key == "gpus" and any(run.gpus_expected == value for run in sample.host.current):
                confirmed.add((key, value))
    accepted, rare = {}, {}
    for key in SETTINGS:
        of_key = holders[key]
        values = [value for value in of_key if (key, value) != _FREE_CLOCK]
        values.sort(key=lambda value: (len(of_key[value]), value), reverse=True)
        usual = [v for v in values if (key, v) in confirmed or _is_usual(key, v, of_key)]
        if usual:
            accepted[key] = usual
        if left_out := {value: of_key[value] for value in values if value not in usual}:
            rare[key] = left_out
    model = Model(samples[0].seen[0][1].model_name.strip(), accepted, {})
    measured = _measured(samples, model)
    return Learnt(
        model._replace(speeds={conditions: _rates(own) for conditions, own in measured.items()}),
        [sample.host.name for sample in samples],
        rare,
        {conditions: len(own) for conditions, own in measured.items()},
    )


def _settings(sample: _Sample) -> Iterator[tuple[str, Value]]:
    """The host's values, each by the newest run that gives it."""
    newest = {
        (card.uuid, key): value
        for _, card in reversed(sample.seen)
        for key, value in card.build._asdict().items()
        if value is not None
    }
    gpus = len({card.pci_bus_id or card.uuid for _, card in sample.seen})
    own = [(key, value) for (_, key), value in newest.items()]
    for key, value in (("gpus", gpus), ("driver", sample.host.driver), *own):
        try:
            yield (
                _FREE_CLOCK if (key, value) == _FREE_CLOCK else (key, SETTINGS[key].convert(value))
            )
        except ValueError:  # such as a link of width 0, which a driver gives for none
            continue


def _is_usual(key: str, value: Value, holders: Holders) -> bool:
    """One host alone makes no build usual, unless no other value has more."""
    own, most = len(holders[value]), max(map(len, holders.values()))
    share = own / len({host for hosts in holders.values() for host in hosts})
    if key in _VERSIONS:
        return own == most or share >= _USUAL_SHARE_OF_VERSIONS
    return own == most or (own > 1 and share >= _USUAL_SHARE)


def _measured(
    samples: Sequence[_Sample], model: Model
) -> dict[Conditions, Sequence[tuple[str, Card]]]:
    """Each card's newest whole run of each kind, with its host, if its limits are accepted."""
    cards: dict[Conditions, dict[str, tuple[str, Card]]] = defaultdict(dict)
    for sample in samples:
        for run, card in sample.seen:
            if card.rates and not run.effort.left_out and (conditions := _conditions(card, model)):
                cards[conditions].setdefault(card.uuid, (sample.host.name, card))
    return {conditions: list(cards[conditions].values()) for conditions in sorted(cards)}


def _conditions(card: Card, model: Model) -> Conditions | None:
    group, power_w, clock_mhz = card.peer_group, card.limits.power_w, card.build.locked_clock_mhz
    if card.limits.clocks_locked and not (
        clock_mhz and model.accepts("locked_clock_mhz", clock_mhz)
    ):
        return None
    if not (model.accepts("power_limit_w", power_w) and group.version and group.level in LEVELS):
        return None
    try:
        device, sms = map(integer_in(0, 0xFFFF), (group.model, group.sm_total))
    except ValueError:  # another program's report may have only a name
        device = sms = 0
    return Conditions(group.level, group.version, device, sms, math.ceil(power_w), clock_mhz or 0)


def _rates(measured: Sequence[tuple[str, Card]]) -> dict[str, Rate]:
    samples = {id: [card.rates[id] for _, card in measured if id in card.rates] for id in TIMED}
    least = _SIGMA_OF_FEW if len({host for host, _ in measured}) < FEWEST_PEERS else 0.0
    usual = {check: Distribution.of(rates) for check, rates in samples.items() if rates}
    return {
        id: Rate(each.median, max(each.sigma, least * each.median)) for id, each in usual.items()
    }
