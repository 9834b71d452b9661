"""Reduces each stored report of `canary run` or `devices --check` to what a summary needs."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeGuard

from cudadiag.backend.canary.distribution import HOST_COPIES
from cudadiag.backend.canary.fleet.runs import (
    ACTIVE,
    FIT,
    PASSIVE,
    Acknowledgement,
    Build,
    Card,
    Limits,
    PeerGroup,
    Problem,
    Run,
)
from cudadiag.backend.canary.hardware.catalogue import CHECKS
from cudadiag.backend.devices import retest
from cudadiag.backend.devices.health.engine import OF_A_RISE
from cudadiag.backend.devices.history.faults import ACKNOWLEDGED, OPEN
from cudadiag.backend.inputs.fields import (
    Fields,
    flag,
    integer,
    integer_in,
    list_of,
    quantity,
    text,
)
from cudadiag.backend.inputs.files import STANDARD_INPUT
from cudadiag.backend.inputs.hostnames import host_name
from cudadiag.backend.inputs.reports.documents import (
    Document,
    ParseError,
    Position,
    documents,
    report_files,
)
from cudadiag.backend.inputs.reports.envelope import (
    StoredFinding,
    StoredReport,
    command_of,
    parse_report,
    tables,
    timestamp,
    verdict,
)
from cudadiag.backend.process.cores import usable_cores
from cudadiag.backend.process.workers import workers
from cudadiag.errors import InputError
from cudadiag.phrases import anonymous
from cudadiag.report import NEEDS_ATTENTION, Action, NotChecked, Status, worst

# Reports of that release do not say which checks they left out.
_FIRST_RELEASE = "0.1.0"
_CHECKS_OF_FIRST_RELEASE = frozenset((
    "memory.device", "memory.shared", "convert.exhaustive", "transfer.host", "tma.copy",
    "graph.order", "compute.int32", "compute.fp32", "compute.fp64", "compute.sfu", "compute.tf32",
    "compute.fp16", "compute.bf16", "compute.e4m3", "compute.e5m2", "compute.int8",
))  # fmt: skip
CHECK_IDS = _CHECKS_OF_FIRST_RELEASE | {check.id for check in CHECKS}
_COPY_RATES = ("gb_per_s", "host_to_device_gb_per_s", "device_to_host_gb_per_s")
_FORMS = "Give the JSON of 'cudadiag canary run' or 'cudadiag devices --check'."
_BATCH, _FILES_WORTH_A_WORKER, _MOST_WORKERS = 25, 100, 8
_BYTES_WORTH_A_WORKER = 4 << 20
_MEMORY_CLASS_BYTES = 8e9
_NUMBER = (int, float)


class _NoVerdict(InputError):
    """A sound report of something else, which says nothing against the host that wrote it."""


def read_runs(paths: Iterable[str]) -> tuple[list[Run], list[ParseError]]:
    """The usable reports in these files and directories, and what is wrong with the others."""
    files, errors = report_files(paths)
    cores = min(usable_cores(), _MOST_WORKERS)
    # A worker has no standard input.
    if len(files) >= 2 * _FILES_WORTH_A_WORKER and STANDARD_INPUT not in files:
        batches = [files[start : start + _BATCH] for start in range(0, len(files), _BATCH)]
        with workers(min(cores, len(files) // _FILES_WORTH_A_WORKER), None) as mapped:
            items = [item for _, found in mapped(_read_files, batches) for item in found]
    else:
        largest = max((os.path.getsize(path) for path in files if os.path.isfile(path)), default=0)
        items = _read_files(None, files, min(cores, largest // _BYTES_WORTH_A_WORKER))
    runs = [item for item in items if isinstance(item, Run)]
    return runs, errors + [item for item in items if isinstance(item, ParseError)]


def _read_files(_: None, files: list[str], worker_count: int = 1) -> list[Run | ParseError | None]:
    with workers(worker_count, None) as mapped:
        return list(documents(files, _read, mapped))


def _read(document: Document) -> Run | ParseError | None:
    # A summary is often saved among the reports that it was made from.
    if document.content.get("command") == "canary summarize":
        return None
    try:
        fields = Fields(document.content, "")
        if (command := command_of(fields, _FORMS)) not in (ACTIVE, PASSIVE):
            raise _NoVerdict(f"is a report of {command[:40]!r}, which judges no host", _FORMS)
        return _run(parse_report(fields), document.position)
    except InputError as error:
        host = "" if isinstance(error, _NoVerdict) else str(document.content.get("host", ""))
        return ParseError(document.position, error.cause, error.remedy, host)


def _run(report: StoredReport, position: Position) -> Run:
    injected: Sequence[str] = report.data.get("injected", list_of(text), ())
    rehearsal = bool(injected)
    problems, passing = _problems(report, rehearsal), Status.PASS
    passed = _by_subject((e.subject, e.id) for e in report.findings if e.status is passing)
    host, stated_time = report.host, report.time
    if report.command == ACTIVE:
        cards = _tested_cards(report, [*passed, *(each.subject for each in problems)])
    else:
        cards = _listed_cards(report, bool(passed))
        if "system" in report.data.values:
            host, stated_time = _origin(report.data)
    if report.status in FIT and not (cards or passed):
        raise InputError(f"says {report.status}, but has no GPU and no finding that passed")
    counts = (each.evidence for each in report.findings if each.id == "node.count")
    count = Fields(next(counts, {}), "", "node.count")
    lists_only_some = report.status in FIT and len(cards) < _gpus_counted(report.data)
    return Run(
        position=position,
        host=host,
        time=stated_time or _time_saved(position.path),
        dated=bool(stated_time),
        command=report.command,
        status=report.status,
        driver=report.environment.get("driver", text, ""),
        rehearsal=rehearsal,
        cards=cards,
        problems=problems,
        passed=passed,
        gaps=_by_subject(_gaps(report)),
        not_checked=_not_checked(report),
        acknowledgements=list(_acknowledgements(report.findings)),
        gpus_present=count.get("present", integer, report.data.get("gpus_present", integer, 0)),
        gpus_expected=count.get("expected", integer, 0),
        gpus_in_node=_gpus_in_node(report.data),
        whole=report.data.get("whole_node", flag, not lists_only_some),
        confined=_is_confined(report.data),
        effort=retest.Effort.of(
            report.data.get("duration_s", quantity, 0.0),
            report.data.values.get("level") == "full",
            _left_out(report),
            shared=report.data.get("shared", flag, False),
            mma_sync=report.data.get("mma_sync", flag, False),
        ),
    )


def _system(data: Fields) -> Fields:
    return Fields(data.values.get("system", {}), "", "system")


def _is_confined(data: Fields) -> bool:
    system = _system(data).values
    by_variable = system.get("cuda_visible_devices") is not None
    return bool(data.values.get("confined") or system.get("container") or by_variable)


def _gpus_counted(data: Fields) -> int:
    return data.get("gpus_present", integer, _system(data).get("gpu_count", integer, 0))


def _gpus_in_node(data: Fields) -> int:
    says_whether = "confined" in data.values or "system" in data.values
    return _gpus_counted(data) if says_whether and not _is_confined(data) else 0


def _problems(report: StoredReport, rehearsal: bool) -> list[Problem]:
    """What needs attention, but for injected faults. Raises if it contradicts the verdict."""
    findings = [each for each in report.findings if each.status in NEEDS_ATTENTION]
    statuses = {each.status for each in findings}
    strict = report.status is Status.FAIL and Status.FAIL not in statuses
    found = Status.FAIL if strict and Status.WARN in statuses else worst(statuses)
    if report.status is not found and not (report.status in FIT and found in FIT):
        raise InputError(f"says {report.status}, but its findings say {found}")
    return [_problem(each, strict) for each in findings if not (rehearsal and _is_injected(each))]


def _problem(finding: StoredFinding, strict: bool) -> Problem:
    id, status, evidence = finding.id, finding.status, finding.evidence
    # A check that hung or crashed gives the `kind` of its failure.
    wrong = "rehearsal" in evidence or (id in CHECK_IDS and "kind" not in evidence)
    # Transfers that a setting of the host misroutes go wrong every time, so a pass clears them.
    wrong = wrong and finding.action is not Action.CONFIGURE
    lasting = status is Status.FAIL and (wrong or id == OPEN)
    if id == OPEN:
        id = Fields(evidence, "", id).get("fault", text, id)
    summary = anonymous(finding.summary)
    if strict and status is Status.WARN:
        status, summary = Status.FAIL, f"{summary} (under --strict)"
    return Problem(id, status, finding.subject, summary, finding.remedy, finding.action, lasting)


def _is_injected(finding: StoredFinding) -> bool:
    """Whether the finding is of the bit that --inject flipped, and of nothing else."""
    match finding.evidence:
        case {"rehearsal": rehearsal}:
            return rehearsal is True
        # Older reports lack that key.
        case {
            "words_wrong": 1,
            "injected": {"bit": int(flipped), "where": dict(flipped_at)},
            "faults": [{"bits": [int(found)], "where": dict(found_at)}],
        }:
            return found == flipped and flipped_at.items() <= found_at.items()
    return False


def _by_subject(entries: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    ids = defaultdict(list)
    for subject, id in entries:
        ids[subject].append(sys.intern(id))
    return {subject: tuple(each) for subject, each in ids.items()}


def _gaps(report: StoredReport) -> Iterator[tuple[str, str]]:
    """Rises that a history judged show only in `not_checked`, which the first release lacks."""
    stated = frozenset() if _version(report) == _FIRST_RELEASE else OF_A_RISE
    skip = Status.SKIP
    for each in report.findings:
        if each.status is skip or "not_checked" in each.evidence:
            ids = retest.skipped(each.id, each.status, each.evidence)
            yield from ((each.subject, id) for id in ids if id not in stated)
    yield from ((end, gap.id) for gap in report.not_checked for end in retest.ends(gap.subject))


def _rates(findings: Iterable[StoredFinding]) -> dict[str, dict[str, float]]:
    """Each subject's speed in each check. That of host copies is the slower direction's."""
    rates: dict[str, dict[str, float]] = defaultdict(dict)
    for finding in findings:
        evidence = finding.evidence
        if not (rate := evidence.get("tflops") or evidence.get("gb_per_s")):
            continue
        if finding.id == HOST_COPIES:
            rate = min(filter(_is_rate, map(evidence.get, _COPY_RATES)), default=None)
        elif finding.id.startswith("transfer"):  # it depends on the partner too
            continue
        if _is_rate(rate):
            rates[finding.subject][sys.intern(finding.id)] = float(rate)
    return rates


def _is_rate(value: object) -> TypeGuard[float]:
    return isinstance(value, _NUMBER) and 0 < value < 1e18


def _left_out(report: StoredReport) -> frozenset[str]:
    if report.command == ACTIVE and _version(report) == _FIRST_RELEASE:
        return _CHECKS_OF_FIRST_RELEASE.difference(each.id for each in report.findings)
    left_out: tuple[str, ...] = report.data.get("left_out", list_of(text), ())
    return frozenset(left_out)


def _version(report: StoredReport) -> str:
    return report.environment.get("cudadiag", text, "")


def _not_checked(report: StoredReport) -> list[NotChecked]:
    """One entry an id. The first release says only by a skip that it read no kernel log."""
    entries = {sys.intern(each.id): each for each in report.not_checked}
    if any(each.id == "xid.log" and each.status is Status.SKIP for each in report.findings):
        entries.setdefault("xid.log", NotChecked("xid.log", "node", "the kernel log was not read"))
    return list(entries.values())


def _acknowledgements(findings: Iterable[StoredFinding]) -> Iterator[Acknowledgement]:
    for finding in findings:
        if finding.id == ACKNOWLEDGED:
            evidence = Fields(finding.evidence, "", finding.id)
            closed: tuple[str, ...] = evidence.get("closed", list_of(text), ())
            yield Acknowledgement(finding.subject, evidence.get("time", timestamp), closed)


def _time_saved(path: str) -> float:
    """When the file was written. A pipe is written now."""
    is_file = path != STANDARD_INPUT and os.path.isfile(path)
    return min(os.path.getmtime(path), time.time()) if is_file else time.time()


def _tested_cards(report: StoredReport, subjects: Iterable[str]) -> list[Card]:
    """The cards of a `canary run`. Without `data.gpus`, they are the subjects of its findings."""
    data, status, rates = report.data, report.status, _rates(report.findings)
    level = "burn-in" if data.values.get("duration_s") else data.get("level", text, "")
    gpus = _gpus(data, "gpus")
    if "gpus" not in data.values:
        uuids = dict.fromkeys(each for each in subjects if each.startswith(("GPU-", "MIG-")))
        gpus = [Fields({"uuid": uuid}, "") for uuid in uuids]
    links = {each.subject: each.evidence for each in report.findings if each.id == "transfer.link"}
    cards = []
    for gpu in gpus:
        if status in FIT and (own := gpu.get("status", verdict, status)) not in FIT:
            raise gpu.error(f"its status is {own}, but the report says {status}")
        uuid, name = gpu.get("uuid", text), gpu.get("name", text, "")
        model = gpu.get("pci_device_id", text, name) or _memory_class(gpu)
        is_slice = uuid.startswith("MIG-")
        comparable = gpu.values.get("rates_comparable") is not False
        locked = not comparable and gpu.get("clocks_locked", flag, False)
        # The first release does not say why speeds cannot be compared.
        limited = locked or gpu.get("power_capped", flag, True)
        disturbed = data.values.get("shared") or not gpu.get(
            "rates_comparable_at_limits", flag, True
        )
        held_back = limited and not (comparable or is_slice or disturbed)
        link = Fields(links.get(uuid, {}), "", "transfer.link")
        build = Build(
            gpu.get("nvlinks", integer, None),
            link.get("pcie_generation_max", integer, None),
            None if link.values.get("c2c_enabled") else link.get("pcie_width", integer, None),
            gpu.get("power_limit_w", quantity, None),
            gpu.get("locked_clock_mhz", integer, None if locked else 0),
            gpu.get("vbios", text, None),
        )
        cards.append(
            Card(
                uuid,
                gpu.get("gpu_uuid", text, "") if is_slice else uuid,
                name,
                gpu.get("pci_bus_id", text, ""),
                PeerGroup(model, gpu.get("sm_total", integer, 0), level, _version(report)),
                rates.get(uuid, {}) if comparable or held_back else {},
                held_back,
                Limits(build.power_limit_w or 0.0, locked),
                build,
            )
        )
    return cards


def _memory_class(gpu: Fields) -> int:
    """The card's memory, rounded because drivers differ a little in how much they show."""
    return round(gpu.get("memory_total_bytes", integer_in(0, 1 << 64), 0) / _MEMORY_CLASS_BYTES)


def _listed_cards(report: StoredReport, any_passed: bool) -> list[Card]:
    """The cards of a `devices --check`."""
    # cudadiag's own listing can pass a count of the GPUs, but it reads no log.
    if report.status in FIT and not report.data.values.get("kernel_log", any_passed):
        raise _NoVerdict("lists GPUs without judging them", "Add --check to 'cudadiag devices'.")
    return [
        Card(
            uuid,
            uuid,
            gpu.get("name", text, ""),
            gpu.get("pci_bus_id", text, ""),
            build=_listed_build(gpu),
        )
        for gpu in _gpus(report.data, "devices")
        if (uuid := gpu.get("uuid", text, ""))
    ]


def _listed_build(gpu: Fields) -> Build:
    """MIG turns NVLinks off, and a PCIe link that rests may be narrow."""
    values, best = gpu.values, gpu.get("pcie_generation_max", integer, None)
    unsupported = Fields(values.get("missing", {}), "").values.get("nvlink_up") == "unsupported"
    links = 0 if unsupported else gpu.get("nvlink_up", integer, None)
    at_work = values.get("pcie_generation") == best and not values.get("c2c_enabled")
    return Build(
        nvlinks=None if values.get("mig_enabled") else links,
        pcie_generation=best,
        pcie_width=gpu.get("pcie_width", integer, None) if at_work else None,
        power_limit_w=gpu.get("power_limit_w", quantity, None),
        vbios=gpu.get("vbios_version", text, None),
    )


def _origin(data: Fields) -> tuple[str, float]:
    """The host and time of the readings. Under --from, the envelope has those of the judging."""
    system = Fields(data.values["system"], "", "system")
    if "host" not in system.values:
        raise _NoVerdict("judges a dump, which names no host", "Run the check on the host itself.")
    return system.get("host", host_name), system.get("local_time", timestamp)


def _gpus(data: Fields, key: str) -> list[Fields]:
    entries: Sequence[object] = data.get(key, tables, ())
    return [Fields(entry, "", f"GPU {number}") for number, entry in enumerate(entries)]
