"""--from: plain `nvidia-smi -q`, nvidia-smi's errors, a log alone and a whole bug report."""

import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.devices.dumps import H100, dump, problems
from tests.devices.replay import uuid_of
from tests.running import DATA, cli

PLAIN = (DATA / "devices" / "h100-q.txt").read_text()
HEADER, GPU = re.split(r"(?=GPU 0000)", PLAIN, maxsplit=1)
NO_HANDLE = "Unable to determine the device handle for"
XID = "NVRM: Xid (PCI:0000:00:06): 119, pid=100, name=python3, Timeout"


def read(content, *options):
    content = content if isinstance(content, bytes) else content.encode()
    return cli("devices", "--check", "--from", "-", "--json", *options, stdin=content)


def ids(result):
    return [id for id, *_ in problems(result)]


def changed(text, label, value):
    return re.sub(rf"(?m)^( *{label} +: ).*", lambda line: line[1] + value, text, count=1)


def plain(*gpus):
    blocks = (
        each.replace("00:06.0", f"{index}0:06.0").replace(uuid_of(0), uuid_of(index))
        for index, each in enumerate(gpus)
    )
    return changed(HEADER, "Attached GPUs", str(len(gpus))) + "".join(blocks)


def test_plain_text_gives_the_readings_of_the_xml():
    (ours,), (theirs,) = (read(each).data["devices"] for each in (PLAIN, H100.read_bytes()))
    assert ours["missing"] == theirs["missing"]
    # The two were recorded at different times, on two cards.
    assert {name for name in theirs if ours[name] != theirs[name]} <= {
        "vbios_version", "pcie_replays", "power_w", "sm_clock_mhz", "utilization_percent",
        "clock_events", "temperature_c", "memory_temperature_c", "temperature_margin_c",
    }  # fmt: skip
    assert (ours["power_w"], ours["sm_clock_mhz"], ours["temperature_margin_c"]) == (
        224.37,
        1980,
        39,
    )


PASTED = {
    "indented": lambda text: re.sub(r"(?m)^", "    ", text),
    "quoted": lambda text: re.sub(r"(?m)^", "> ", text),
    "without indentation": lambda text: re.sub(r"(?m)^ +", "", re.sub(" +", " ", text)),
    "no-break spaces": lambda text: text.replace("  ", "\u00a0 "),
    "tabs and CRLF": lambda text: text.replace("    ", "\t").replace("\n", "\r\n"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "in a message": lambda text: (
        f"GPU 3 is slow:\n```\n$ nvidia-smi -q\n{text}```\nProcesses hang."
    ),
    "wrapped and elided": lambda text: text.replace(
        "   SRAM Corr", "\n[...]\n            SRAM Corr"
    ),
    "without its banner": lambda text: text.partition("=\n")[2],
}


@pytest.mark.parametrize("how", PASTED)
def test_plain_text_as_people_paste_it(how):
    text = plain(GPU, changed(GPU, "DRAM Uncorrectable", "2"))
    assert read(PASTED[how](text)).data == read(text).data


@pytest.mark.parametrize(
    ("label", "value", "expected"),
    [
        ("DRAM Uncorrectable", "2", ["ecc.uncorrected"]),
        ("SRAM Uncorrectable SEC-DED", "1", ["ecc.uncorrected", "ecc.sram"]),
        ("SRAM Threshold Exceeded", "Yes", ["ecc.sram_threshold"]),
        ("TPC Repair Pending", "Yes", ["ecc.repair_pending"]),
        ("Remapping Failure Occurred", "Yes", ["rows.failed"]),
        ("Pending Page Blacklist", "Yes", ["pages.pending"]),
        ("None", "2 bank(s)", ["rows.no_spares"]),
        ("GPU Recovery Action", "Reboot", ["recovery.reboot"]),
        ("HW Power Brake Slowdown", "Active", ["clocks.power_brake"]),
        ("Route Unhealthy", "True", ["fabric.faults"]),
        ("Tx Throughput", "GPU is lost", ["gpu.lost"]),
        ("Fan Speed", "GPU requires reset", ["gpu.reset_required"]),
        ("GPU UUID", "GPU-????????-????", ["gpu.unnamed"]),
        ("Inactive Uncorrectable Error", "600", []),
    ],
)
def test_plain_text_feeds_the_same_rules(label, value, expected):
    assert ids(read(changed(PLAIN, label, value))) == expected


def test_the_labels_of_drivers_470_and_610():
    old = """Driver Version : 470.82.01
GPU 00000000:00:06.0
    MIG Device
        Index : 0
        GPU Instance ID : 3
        Compute Instance ID : 0
        ECC Errors
            Volatile
                SRAM Uncorrectable : 1
    Clocks Throttle Reasons
        HW Slowdown : Active
            HW Thermal Slowdown : Active
    Ecc Mode
        Current : Enabled
    Power Readings
        Power Draw : 60.5 W
    Processes
        GPU instance ID : 3
        Compute instance ID : 0
        Process ID : 7
            Type : C
            Name : grep NVRM: Xid (PCI:0000:00:06): 79, GPU is lost
        GPU instance ID : 3
        Compute instance ID : 0
        Process ID : 8
            Type : C
            Name : GPU is lost
"""
    result = read(old)
    (gpu,) = result.data["devices"]
    assert ids(result) == ["ecc.sram", "clocks.thermal"] and result.data["kernel_log"] is None
    assert (gpu["power_w"], gpu["ecc_enabled"]) == (60.5, True)
    assert [each["pid"] for each in gpu["mig"][0]["compute_processes"]] == [7, 8]
    new = changed(PLAIN, "Driver Version", "610.57.04 [Deprecated; use KMD Version instead]")
    new = new.replace("GPU T.Limit", "GPU Current T.Limit").replace(
        "        Current Power Limit",
        "        GPU Ceiling Power Limit\n            Current Power Limit",
        1,
    )
    data = read(new).data
    assert (data["system"]["driver_version"], data["devices"]) == (
        "610.57.04",
        read(PLAIN).data["devices"],
    )


@pytest.mark.parametrize("last", ["Fan Speed", "ECC Mode", "Remapped Rows", "Processes"])
def test_a_dump_that_breaks_off_does_not_pass_and_keeps_what_it_shows(last):
    def cut(*gpus):
        return read(plain(*gpus).rpartition(last)[0])

    assert ids(result := cut(GPU, GPU)) == ["dump.cut"]
    assert "before the end of 1 GPU" in result.findings("dump.cut")[0]["summary"]
    assert cut(changed(GPU, "GPU Recovery Action", "Reboot"), GPU).code == 1


def test_a_later_dump_that_breaks_off_hides_no_failure_of_a_whole_one():
    bad = changed(PLAIN, "Remapping Failure Occurred", "Yes")
    assert ids(read(bad + bad.rpartition("Remapping Failure")[0])) == ["rows.failed", "dump.cut"]


def test_a_whole_dump_of_driver_340_is_not_cut():
    assert ids(read(PLAIN.replace("    Processes ", "    Compute Processes "))) == []


def test_excerpts_add_up_and_a_later_dump_outdates_an_earlier():
    rows = "    Remapped Rows\n        Pending : {}\n        Remapping Failure Occurred : No\n"
    assert ids(read(rows.format("No") + "--\n" + rows.format("Yes"))) == ["rows.pending"]
    part = HEADER + "GPU 00000000:00:06.0\n" + rows.format("Yes")
    assert ids(read(PLAIN + part)) == ["rows.pending"]
    result = read(part + PLAIN)
    assert result.code == 0 and "dump.earlier" in [e["id"] for e in result.json["not_checked"]]
    assert "more than one node" in read(PLAIN + PLAIN.replace(uuid_of(0), uuid_of(1))).err


@pytest.mark.parametrize(
    "mask", ["GPU-xxxxxxxx", "<redacted>", "***", "GPU-00000000-0000-0000-0000-000000000000"]
)
@pytest.mark.parametrize("form", ["xml", "plain"])
def test_masked_names_spoil_nothing(form, mask):
    if form == "xml":
        text = dump({}, {"remapped_rows/remapped_row_pending": "Yes"}).decode()
    else:
        text = plain(GPU, re.sub(r"(Pending +: )No(\n +Remapping)", r"\1Yes\2", GPU))
    text = re.sub(r"00000000:\w\w:06.0", "00000000:XX:XX.X", re.sub(r"GPU-[-\w]{36}", mask, text))
    (finding,) = (result := read(text)).findings(status="fail")
    assert (ids(result), finding["subject"]) == (["rows.pending"], "nvml:1")


@pytest.mark.parametrize(
    "name", [b"a & b <c>", b"\x01\xff\x00", b"GPU is lost", b"a\n</gpu>", XID.encode()]
)
def test_junk_in_a_process_name_spoils_nothing(name):
    job = "<process_info><pid>7</pid><process_name>NAME</process_name></process_info>"
    result = read(dump({"processes": job}).replace(b"NAME", name))
    assert (result.json["status"], result.data["kernel_log"]) == ("pass", None)


@pytest.mark.parametrize(
    ("line", "expected", "words"),
    [
        (f"{NO_HANDLE} GPU2: 0000:3B:00.0: Unknown Error", "gpu.lost fail", "0000:3b"),
        (f"{NO_HANDLE} GPU 0000:XX:00.0: GPU is lost.  Reboot", "gpu.lost fail", ""),
        (
            f"{NO_HANDLE} GPU 0000:3B:00.0: Unable to communicate with GPU "
            "because it is insufficiently powered.",
            "gpu.power fail",
            "cables",
        ),
        (
            "Failed to initialize NVML: Driver/library version mismatch\n"
            "NVML library version: 580.95",
            "driver.mismatch fail",
            "580.95",
        ),
        (
            "Failed to initialize NVML: Driver/library version mismatch",
            "driver.mismatch fail",
            "of different versions",
        ),
        ("Failed to initialize NVML: Unknown Error", "driver.start fail", "container"),
        ("Failed to initialize NVML: Insufficient Permissions", "driver.permission unknown", ""),
        (
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
            "driver.missing unknown",
            "modprobe",
        ),
        ("No devices were found", "gpu.none unknown", ""),
        ("WARNING: infoROM is corrupted at gpu 0000:3B:00.0", "inforom.corrupt warn", ""),
        ("| N/A  ERR!    P0    ERR! / 300W |      0MiB / 81920MiB |", "smi.error warn", ""),
    ],
)
def test_an_error_of_nvidia_smi_is_a_finding(line, expected, words):
    result = read(f"n17:~$ nvidia-smi\n{line}\nn17:~$ ")
    assert [" ".join(each[:2]) for each in problems(result)] == [expected] and words in result.out


def test_xml_that_ends_at_a_lost_gpu():
    lost = b"Unable to determine the device handle for GPU0000:10:06.0: Unknown Error\n"
    assert ids(read(dump({}, attached=2).removesuffix(b"</nvidia_smi_log>") + lost)) == ["gpu.lost"]


def test_a_log_alone_says_nothing_of_the_machine_that_reads_it(machine):
    machine.starting = {"error": 9}
    log = f"Mar 10 08:00:00 n1 kernel: {XID}\nMar 20 08:00:00 n1 kernel: eth0: up\n"
    result = cli("devices", "--from", "-", "--json", stdin=log.encode())
    assert ids(result) == ["xid.119"] and "10 days before the log's end" in result.json["summary"]
    assert result.data["system"] == {} and read(result.out).findings() == result.findings()
    assert "describes no GPU" in cli("uuid", "--from", "-", stdin=log.encode()).err


def test_a_wrapped_line_of_a_log_is_no_dump():
    log = "[ 5.000000] NVRM: The NVIDIA\nGPU 0000:2a:00.0\nNVRM: has "
    log += "fallen off the bus and is not responding"
    assert ids(read(log)) == ["xid.79"]


def test_a_clean_log_alone_vouches_for_no_gpu():
    result = read("[    1.000000] eth0: up\n")
    assert result.code == 0 and [each["id"] for each in result.json["not_checked"]] == ["gpu.state"]
    assert read("[    1.000000] eth0: up\n", "--expect-gpus", 8).code == 3


def test_a_dump_and_logs_in_one_ticket_and_beside_it(tmp_path):
    (log := tmp_path / "dmesg").write_text(XID.replace("119", "48"))
    assert ids(read(f"{PLAIN}\n[ 5.000000] {XID}", "--kernel-log", log)) == ["xid.119", "xid.48"]


def report(smi, *sections):
    links = "".join(
        f"GPU {index}: NVIDIA H100 (UUID: {uuid_of(index)})\n"
        + "".join(f"\t Link {link}: 26.562 GB/s\n" for link in range(17))
        + f"\t Link 17: {last}\n"
        for index, last in enumerate(["26.562 GB/s", "<inactive>"])
    )
    parts = [
        "Start of NVIDIA bug report log file.\n\nDate: Sat 02 Jan 2027 04:45:40 PM CET",
        '*** /etc/a.json\n{\n  "command": 1\n}',
        "*** /var/log/nvidia-installer.log\nFailed to initialize NVML: Unknown Error",
        *sections,
        f"/usr/bin/nvidia-smi --query\n\n{smi}\n/usr/bin/nvidia-smi --query --unit\n\n"
        f"{HEADER.replace('GPUs', 'Units')}\n/usr/bin/nvidia-smi nvlink --status\n\n{links}",
        "base64 a.log\n\nAXid79+Xid5A==",
    ]
    return "".join(f"{'_' * 44}\n\n{each}\n\n" for each in parts)


LOGS = f"""Scanning kernel log files for NVIDIA kernel messages:

  /var/log/kern.log:
Jan  2 09:00:00 n1 kernel: [ 9000.000000] {XID}
Jan  2 10:00:09 n1 kernel: [    9.000000] NVRM: loading NVIDIA UNIX
Jan  2 16:40:00 n1 kernel: [24000.000000] {XID}

  journalctl -b -0:
Jan 02 10:00:09 n1 kernel: NVRM: loading NVIDIA UNIX
Jan 02 16:40:00 n1 kernel: {XID}

  journalctl -b -1:
Jan 02 09:00:00 n1 kernel: {XID}"""
DMESG = f"dmesg:\n\n[    0.000000] Linux version 6.8\n[24000.000000] {XID}"
VERSION = "*** /proc/version\nLinux version 6.8"
LSPCI = "/usr/bin/lspci -nnDvvvxxxx\n" + "".join(
    f"\n0000:{index}0:06.0 3D controller [0302]: NVIDIA Corporation GH100 [10de:2330] (rev a1)\n"
    "\tLatency: 0\n" + "\tKernel driver in use: nvidia\n" * (index < 2)
    for index in range(3)
)
REPORT = report(plain(GPU, GPU), LSPCI, LOGS, DMESG, VERSION)


def test_a_bug_report_gives_one_verdict_with_a_timeline():
    packed = b"".join(gzip.compress(each.encode()) for each in REPORT.partition("dmesg:"))
    result = read(packed)
    assert problems(result) == [
        ("nvlink.down", "fail", "reset"),
        ("node.unbound", "fail", "reboot"),
        ("xid.119", "fail", "replace"),
    ]
    evidence = result.findings("xid.119")[0]["evidence"]
    assert (evidence["occurrences"], evidence["age_s"]) == (2, 347)
    table = " ".join(cli("devices", "--check", "--from", "-", stdin=packed).out.split())
    assert "Jan 02 09:00:00 8 h nvml:0 xid.119 Jan 02 10:00:00 7 h the node booted" in table
    assert read(result.out).data == result.data


def test_a_bug_report_whose_nvidia_smi_failed():
    module = "*** /proc/driver/nvidia/./version\nNVRM version: NVIDIA UNIX Module  570.86.15  Thu"
    result = read(
        report("Failed to initialize NVML: Driver/library version mismatch", module, LOGS)
    )
    assert ids(result) == ["driver.mismatch", "xid.119"] and "570.86.15" in result.out
    assert result.findings("xid.119")[0]["evidence"]["age_s"] == 340
    assert "neither" in read(report("")).err


def test_an_earlier_boot_is_known_by_its_heading_where_dates_cannot_be_read():
    logs = f"  journalctl -b -1:\nноя 11 11:58:38 n1 kernel: {XID}"
    (finding,) = read(report(PLAIN, logs)).findings("xid.119")
    assert finding["status"] == "warn" and "age unknown; restarted since" in finding["summary"]


LINES = REPORT.splitlines(keepends=True)
edits = st.tuples(
    st.integers(0, len(LINES) - 1),
    st.sampled_from([0, 1, 1, 40, 300]),
    st.sampled_from(
        [
            "",
            " : ",
            "\t",
            "GPU 0:0\n",
            "NVSMI LOG\n",
            "<nvidia_smi_log>",
            "    MIG Device\n",
            "Unable to determine the device handle\n",
            "GPU 9: a (UUID: ) Link 0: <x>\n",
        ]
    ),
)


@given(st.lists(edits, max_size=8))
def test_no_damaged_ticket_is_a_bug(changes):
    lines = list(LINES)
    for place, removed, added in changes:
        lines[place : place + removed] = [added]
    assert not cli("devices", "--check", "--from", "-", stdin="".join(lines).encode()).crashes


@pytest.mark.parametrize(
    "line",
    [
        "NVRM: nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x62)",
        "NVRM: _kgspLogXid119: ************ GSP Timeout ************",
        "NVRM: krcWatchdog_IMPL: RC watchdog: GPU is probably locked!  Notify Timeout Seconds: 7",
        "NVRM: A GPU crash dump has been created. If possible, please run",
        "NVRM: GPU0 RmInitAdapter: Cannot initialize GSP firmware RM",
        "nvidia 0000:2a:00.0: Unable to change power state from D3cold to D0, device inaccessible",
    ],
)
def test_the_symptom_of_a_fault_warns_unless_the_fault_has_its_own_line(line):
    def found(*lines):
        log = "".join(f"[  10{number}.000000] {each}\n" for number, each in enumerate(lines))
        result = cli("devices", "--check", "--from", "-", "--json", stdin=log.encode())
        return [(e["id"], e["status"]) for e in result.findings() if e["status"] != "pass"]

    assert found(line) == [("log.unparsed", "warn")]
    assert found("NVRM: Xid (PCI:0000:2a:00): 119, Timeout", line) == [("xid.119", "fail")]
    assert found("nvme 0000:2a:00.0: Unable to go from D3cold to D0, device inaccessible") == []
