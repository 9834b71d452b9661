"""Reads the output of `nvidia-smi -q -x`, and makes a node of such a tree."""

import re
from functools import partial
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from cudadiag.backend.devices.model import DUMP_AGAIN, Device, Node, is_placeholder, refuse_too_many
from cudadiag.backend.devices.readings import R, System
from cudadiag.backend.devices.record import FAULTS, Reason
from cudadiag.backend.devices.sources import smi_readings
from cudadiag.backend.devices.sources.kernel_log.stamps import stamp_of
from cudadiag.backend.devices.sources.smi_readings import PROCESS_KINDS, Absent, Table, reason_in
from cudadiag.backend.inputs.files import too_large
from cudadiag.errors import InputError

OPENING = b"<nvidia_smi_log"
_CLOSING = b"</nvidia_smi_log>"
_VERSIONS = {
    System.driver_version: ("kmd_version", "driver_version"),
    System.cuda_version: ("cuda_umd_version", "cuda_version"),
}
# nvidia-smi does not escape a process's name, and people mask the others with <words>.
_FREE_TEXT = (
    r"(?s)<(process_name)>(.{0,5000}?)</process_name>"
    r"|<(uuid|serial|pci_bus_id|pdi|\w{1,20}_number)>([^\n]{0,80}?)</\3>"
)
_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"


def parse(content: bytes, limit_bytes: int, path: str) -> Element:
    """Only the root element is parsed. With no DTD, no entity can be declared or fetched."""
    start, end = content.index(OPENING), content.find(_CLOSING)
    if content.find(b"<!ENTITY", 0, start) >= 0:
        raise InputError(
            "declares XML entities, which nvidia-smi never does", DUMP_AGAIN, subject=path
        )
    if content.find(OPENING, start + 1) >= 0:
        raise InputError("holds more than one dump", "Give each a file of its own.", subject=path)
    if end < start:
        if b"Unable to determine the device handle" in content:  # nvidia-smi stopped there
            whole = b"".join(content[start : start + limit_bytes].rpartition(b"</gpu>")[:2])
            return _tree(whole or OPENING + b">", content.count(b"\n", 0, start), path)
        raise InputError(f"is cut short: {_CLOSING.decode()} is missing", DUMP_AGAIN, subject=path)
    if end - start > limit_bytes:
        raise too_large(path, limit_bytes)
    return _tree(content[start:end], content.count(b"\n", 0, start), path)


def _tree(opened: bytes, lines_before: int, path: str) -> Element:
    def escaped(match: re.Match[str]) -> str:
        tag, words = match.group(1, 2) if match[1] else match.group(3, 4)
        safe = words.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return f"<{tag}>{safe}</{tag}>"

    text = re.sub(_NOT_IN_XML, "?", (opened + _CLOSING).decode(errors="replace"))
    text = re.sub(r'<gpu id="<([^"\n]*)>"', r'<gpu id="\1"', re.sub(_FREE_TEXT, escaped, text))
    try:  # the blank lines are there so that an error names the file's own line
        return ElementTree.fromstring("\n" * lines_before + text)
    except ElementTree.ParseError as error:
        raise InputError(f"is not valid XML: {error}", DUMP_AGAIN, subject=path) from None


def node_of(root: Element, path: str) -> Node:
    refuse_too_many(len(root.findall("gpu")) + len(root.findall("gpu/*/mig_device")), path)
    gpus = [_gpu(element) for element in root.findall("gpu")]
    system = System()
    for version, tags in _VERSIONS.items():
        found = (re.match(r"\s*(\d\S*)", root.findtext(tag, "")) for tag in tags)
        if number := next(filter(None, found), None):
            system.record(version, number[1])
    attached = root.findtext("attached_gpus", "").strip()
    if re.fullmatch("[0-9]{1,6}", attached):
        system.gpu_count = max(int(attached), len(gpus))
    stamp = stamp_of(root.findtext("timestamp", "").strip().encode())
    if stamp.date and stamp.has_year:
        system.local_time = stamp.date.isoformat()
    node = Node(gpus, system, path)
    _drop_placeholders(node)
    return node


def _gpu(element: Element) -> Device:
    gpu = _device(element, {**smi_readings.OF_GPUS, **_processes()})
    if not gpu.pci_bus_id:
        gpu.record(R.pci_bus_id, element.get("id", ""))
    # Any field may be the one that says that the GPU is lost or needs a reset.
    for each in element.iter():
        said = "GPU " in (each.text or "") and each.tag != "process_name"
        if said and (reason := reason_in(each.text or "")) in FAULTS:
            gpu.lack_the_rest(reason)
            break
    for part_element in element.findall("mig_devices/mig_device"):
        part = _device(part_element, smi_readings.OF_SLICES)
        own = _processes((part.gpu_instance, part.compute_instance))
        part.values |= _device(element, own).values
        gpu.add_slice(part)
    return gpu


def _processes(instances: tuple[int | None, int | None] | None = None) -> Table:
    return {
        name: partial(smi_readings.processes, kind=kind, instances=instances)
        for name, kind in PROCESS_KINDS.items()
    }


def _device(element: Element, readers: Table) -> Device:
    device = Device()
    for reading, reader in readers.items():
        try:
            device.record(reading, reader(element))
        except Absent as absent:
            device.lack(reading, absent.reason)
    return device


def _drop_placeholders(node: Node) -> None:
    """People write one valid name, such as all zeros, over those of every GPU."""
    devices = list(node.devices())
    uuids, addresses = [each.uuid for each in devices], [each.pci_bus_id for each in devices]
    for device in devices:
        if device.uuid and uuids.count(device.uuid) > 1 and is_placeholder(device.uuid):
            device.uuid = None
            device.lack(R.uuid, Reason.MASKED)
        if device.pci_bus_id and addresses.count(device.pci_bus_id) > 1:
            device.pci_bus_id = None
            device.lack(R.pci_bus_id, Reason.MASKED)
