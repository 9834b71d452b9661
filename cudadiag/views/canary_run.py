"""`canary run` for people: a row a check, with the detail for one GPU or a column for each."""

from collections import Counter

from cudadiag.backend.canary.hardware.catalogue import Check
from cudadiag.backend.canary.hardware.observed import Observed
from cudadiag.backend.canary.hardware.results import CanaryRun
from cudadiag.phrases import rate_text
from cudadiag.report import NEEDS_ATTENTION, RANK, Finding, Status
from cudadiag.sections import Cell, Section, Span, Table
from cudadiag.views import timeline

_GPUS_A_TABLE = 8
_NOT_RUN = Span("-", "dim")


def run(result: CanaryRun) -> list[Section]:
    timelines = {gpu.uuid: each for gpu in result.gpus if (each := gpu.observed.timeline)}
    return [*_checks(result), *_peers(result), *timeline.sections(timelines)]


def _peers(result: CanaryRun) -> list[Section]:
    if not result.peers:
        return []
    slow = {(f.subject, f.evidence.get("to")) for f in result.findings if f.id == "speed.peer"}
    cells: dict[tuple[str, str], Cell] = {
        pair: Span(rate_text(each.gb_per_s), "bold yellow" if pair in slow else "")
        for each in result.peers
        for pair in [(each.sender, each.receiver)]
    }
    uuids = [gpu.uuid for gpu in result.gpus]
    rows = [
        [str(number), *(cells.get((sender, each), _NOT_RUN) for each in uuids)]
        for number, sender in enumerate(uuids)
    ]
    paths = Counter(each.path for each in result.peers)
    note = f"Paths: {', '.join(f'{count} {path}' for path, count in paths.items())}."
    columns = ["From", *(f">{number}" for number in range(len(uuids)))]
    return [Table("Copies between GPUs, in GB/s", columns, rows, note)]


def _checks(result: CanaryRun) -> list[Section]:
    plan, findings = result.plan, result.findings
    everyone = [gpu.observed for gpu in result.gpus]
    if not everyone:
        return []
    mildest_first = sorted(findings, key=lambda each: -RANK[each.status])
    worst = {(each.subject, each.id): each for each in mildest_first}
    checks = {check.id: check for check in plan.checks}
    ran = {observed.target.uuid for observed in everyone if observed.results}
    rows = [*checks, *sorted({id for uuid, id in worst if uuid in ran} - set(checks))]
    # Rows of one family stand together, in the order in which the family first ran.
    families = [id.partition(".")[0] for id in rows]
    rows.sort(key=lambda id: families.index(id.partition(".")[0]))
    length = f"{plan.duration_s:g} s" if plan.duration_s else "full" if plan.full else "quick"
    note = f"Seed {plan.seed}, {length} run."
    gpus = Table(
        "",
        ("GPU", "UUID", "Name", "Result"),
        [
            (str(number), gpu.uuid, gpu.name.removeprefix("NVIDIA "), gpu.status)
            for number, gpu in enumerate(result.gpus)
        ],
    )
    if not ran:
        return [gpus]
    if len(everyone) == 1:
        target = everyone[0].target
        lines = [
            _detail(everyone[0], id, checks.get(id), worst.get((target.uuid, id))) for id in rows
        ]
        columns = ("Check", "Result", ">Speed", "", "Covered")
        return [Table(f"{target.name}  {target.uuid}", columns, lines, note)]
    tables: list[Section] = [gpus]
    for first in range(0, len(everyone), _GPUS_A_TABLE):
        group = everyone[first : first + _GPUS_A_TABLE]
        grid = [
            [
                id,
                *(_cell(each, checks.get(id), worst.get((each.target.uuid, id))) for each in group),
            ]
            for id in rows
        ]
        numbers = [f">{first + offset}" for offset in range(len(group))]
        legend = f"A number is a pass, in GB/s or in 10^12 operations a second. {note}"
        tables.append(Table("", ["Check", *numbers], grid, legend))
    return tables


def _detail(
    observed: Observed, id: str, check: Check | None, finding: Finding | None
) -> list[Cell]:
    if not finding:
        return [id, _NOT_RUN, "", "", "not run"]
    if not check or check not in observed.results or finding.status is Status.SKIP:
        # What needs attention is spelled out beneath the table.
        if finding.status in NEEDS_ATTENTION:
            return [id, finding.status, "", "", "see below"]
        brief = "no fault in the passive signals" if id == "health" else finding.summary
        return [id, finding.status, "", "", brief]
    rate = observed.rates.get(check)
    speed = [rate_text(rate), check.unit] if rate else ["", ""]
    return [id, finding.status, *speed, observed.coverage(check)]


def _cell(observed: Observed, check: Check | None, finding: Finding | None) -> Cell:
    if not finding:
        return _NOT_RUN
    if finding.status is Status.PASS and check in observed.rates:
        return Span(rate_text(observed.rates[check]), "green")
    return Span("?", "bold magenta") if finding.status is Status.UNKNOWN else finding.status
