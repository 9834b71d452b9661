"""Makes one node of what a ticket holds: a dump, nvidia-smi's errors, logs, or a bug report."""

import re

from cudadiag.backend.devices.model import Node
from cudadiag.backend.devices.readings import System
from cudadiag.backend.devices.sources import bug_report, smi_dump, smi_messages
from cudadiag.backend.devices.sources.kernel_log.reading import why_no_log
from cudadiag.backend.devices.sources.kernel_log.search import positions
from cudadiag.backend.inputs.files import too_large
from cudadiag.backend.nvidia.identity import NvmlIndex
from cudadiag.errors import InputError

_DUMP_LIMIT_BYTES = 32 << 20
_FORMS = (
    "Give the output of 'nvidia-smi -q' (best with -x), nvidia-bug-report.sh, dmesg, "
    "journalctl -k or 'cudadiag devices --json'."
)
_HEAD_BYTES = 1 << 16
# Twice what 256 GPUs take. Beyond it, the text is something else that was pasted after.
_PLAIN_BYTES = 8 << 20
_EXCERPT = (
    rb"(?mi)^[ \t>]*+(?:GPU \w+:\w+:[\w.]+\s*\n.*: |Product Name +:|Attached GPUs +:"
    rb"|(?:Remapped Rows|ECC Errors|Retired Pages|Fabric|Clocks \w+ Reasons) *$)"
)


def node_of(content: bytes, path: str) -> Node:
    if not content or content.isspace():
        raise InputError("is empty", _FORMS, subject=path)
    is_report = bug_report.OPENING in content[:_HEAD_BYTES]
    of_smi, of_host = bug_report.read(content) if is_report else (content, System())
    node = _dumped(of_smi, path)
    dumped = bool(node.gpus)
    # A process's name may look like anything, a line of the kernel included.
    beside = (
        re.sub(rb"Name +: .*|<process_name>.*", b"", content)
        if dumped and len(content) < _PLAIN_BYTES
        else content
    )
    why = why_no_log(beside)
    smi_messages.add_to(node, of_smi, in_log=why == "")
    said = node.system.smi_errors or not node.without_dump
    node.system = System(of_host, node.system)
    if why == "":
        node.log_text = content
    # The dump has no indices. A card's place is its index only if no card is left out.
    for number, gpu in enumerate(node.gpus if dumped and not node.undescribed else ()):
        gpu.index = NvmlIndex(number)
    if not (node.gpus or node.log_text or said):
        raise _refusal(content, why, is_report, path)
    return node


def _dumped(content: bytes, path: str) -> Node:
    if smi_dump.OPENING in content:
        return smi_dump.node_of(smi_dump.parse(content, _DUMP_LIMIT_BYTES, path), path)
    starts = list(positions(content, b"NVSMI LOG"))
    if not (starts or re.search(_EXCERPT, content[:_HEAD_BYTES])):
        return Node([], System(), path)
    from cudadiag.backend.devices.sources import smi_text

    starts = starts or [0]
    spans = [
        (start, min(end, start + _PLAIN_BYTES))
        for start, end in zip(starts, [*starts[1:], len(content)], strict=True)
    ]
    if sum(end - start for start, end in spans) > _DUMP_LIMIT_BYTES:
        raise too_large(path, _DUMP_LIMIT_BYTES)
    dumps = [content[start:end].decode(errors="replace") for start, end in spans]
    merged = smi_text.tree_of(dumps, path)
    node = smi_dump.node_of(merged.root, path)
    node.system.earlier_dumps = merged.outdated_dumps or None
    node.system.cut_gpus = merged.cut_gpus or None
    return node


def _refusal(content: bytes, why_no_log: str | None, is_report: bool, path: str) -> InputError:
    if is_report:
        cause = "is a bug report that holds neither nvidia-smi's output nor a kernel log"
        return InputError(cause, "Run nvidia-bug-report.sh again, as root.", subject=path)
    if why_no_log:
        return InputError(f"is no kernel log: {why_no_log}", "Read it as root.", subject=path)
    if b"NVSMI LOG" in content or smi_dump.OPENING in content:
        return InputError("describes no GPU", _FORMS, subject=path)
    if b"| NVIDIA-SMI" in content:
        cause = "is nvidia-smi's table, which says nothing of health"
        return InputError(cause, "Run 'nvidia-smi -q'.", subject=path)
    opening = content[:_HEAD_BYTES].lstrip()[:100].decode(errors="replace").split("\n")[0]
    return InputError(f"is no dump of GPUs and no log: it starts {opening!r}", _FORMS, subject=path)
