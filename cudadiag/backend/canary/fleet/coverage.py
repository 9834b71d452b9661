"""What the reports leave unexamined: GPUs without a whole run, and what no run looked at."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudadiag.backend.canary.fleet.hostlist import brief
from cudadiag.backend.canary.fleet.hosts import Host
from cudadiag.backend.canary.fleet.runs import ACTIVE, FIT, Problem
from cudadiag.phrases import counted, listed
from cudadiag.report import Action, NotChecked, Status

_REMEDY = "Run 'cudadiag canary run' there, on every GPU and without --only."


def with_gaps(hosts: Sequence[Host]) -> list[Host]:
    """A host is fit only if all its GPUs had a whole run, unless no host had any run at all."""
    if not _any_run(hosts):
        return list(hosts)
    return [host.having(_gap(host)) if host.status in FIT else host for host in hosts]


def _any_run(hosts: Sequence[Host]) -> bool:
    return any(run.command == ACTIVE for host in hosts for run in host.runs)


def _gap(host: Host) -> Iterator[Problem]:
    """Runs add up, so one report a GPU or one a family of checks will do."""
    left_out: dict[str, frozenset[str]] = {}
    for run in host.current:
        for card in run.cards if run.command == ACTIVE else ():
            if all(
                each.status is not Status.UNKNOWN for each in run.problems_of.get(card.uuid, ())
            ):
                unchosen = run.effort.left_out
                left_out[card.uuid] = left_out.get(card.uuid, unchosen) & unchosen
    # A GPU in MIG mode is tested through its slices.
    split = {card.pci_bus_id for card in host.cards if card.is_slice}
    cards = [card for card in host.cards if card.is_slice or card.pci_bus_id not in split]
    lacking = [card for card in cards if card.uuid not in left_out or left_out[card.uuid]]
    total = host.gpus_present
    short = total - host.gpus_listed + len({card.pci_bus_id or card.uuid for card in lacking})
    if short:
        summary = f"no whole run on {short} of its {counted(total, 'GPU')}"
        if checks := sorted({id for card in lacking for id in left_out.get(card.uuid, ())}):
            summary += f": --only left out {listed(checks, 2)}"
        yield Problem("report.partial", Status.UNKNOWN, host.name, summary, _REMEDY, Action.RETRY)


def not_checked(hosts: Sequence[Host], uncompared: Sequence[str]) -> list[NotChecked]:
    """What no current run of a host looked at. `uncompared` has hosts whose speed is in doubt."""
    names: dict[str, list[str]] = defaultdict(list)
    reasons = {
        "canary.run": "no GPU computed anything: these are reports of 'devices --check'",
        "fleet.slow": "too few like GPUs have speeds that can be compared",
    }
    for host in hosts:
        if host.current:
            common = set.intersection(*({each.id for each in r.not_checked} for r in host.current))
            for each in host.current[0].not_checked:
                if each.id in common:
                    names[each.id].append(host.name)
                    reasons.setdefault(each.id, each.reason)
    if _any_run(hosts):
        names["fleet.slow"] += uncompared
    else:
        names["canary.run"] += [host.name for host in hosts if host.current]
    return [NotChecked(id, brief(names[id]), reasons[id]) for id in names if names[id]]
