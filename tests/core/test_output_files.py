"""--output and --keep: their names, what they may replace, and files that block."""

import codecs
import json
import os
import re
import select
import shutil
import subprocess
import time

import pytest

from cudadiag.backend import outputs
from tests.canary_run.replay import Node
from tests.running import COMMAND, DATA, ROOT, cli


@pytest.fixture
def node(monkeypatch, tmp_path):
    return Node(monkeypatch, tmp_path, 2)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_no_run_overwrites_another_under_job_and_time(folder, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "../41{time}")
    for _ in range(3):
        assert cli("canary", "list", "--output", folder / "{job}-{time}.json").code == 0
    names = [path.name for path in folder.iterdir()]
    assert len(names) == 3
    assert all(re.fullmatch(r"_\._41_time_-\d{8}T\d{6}\.\d{6}Z\.json", name) for name in names)


def test_keep_writes_all_but_a_pass_and_makes_its_directory(node, folder):
    kept = folder / "new" / "report.json"
    assert (node.run("--keep", kept).code, kept.parent.exists()) == (0, False)
    node.spoil(1, "compute.bf16")
    assert node.run("--keep", kept).json == json.loads(kept.read_text())


@pytest.mark.parametrize(("wrong", "status", "code"), [(True, "fail", 1), (False, "pass", 2)])
def test_a_file_that_blocks_holds_back_neither_the_verdict_nor_other_files(
    node, folder, wrong, status, code
):
    os.mkfifo(folder / "blocked.json")
    if wrong:
        node.spoil(1, "compute.bf16")
    files = "--output", folder / "blocked.json", "--output", folder / "free.json"
    result = node.run("--timeout", 3, *files)
    assert (result.code, result.json["status"]) == (code, status)
    assert "blocked.json: does not answer" in result.err
    assert json.loads((folder / "free.json").read_text()) == result.json


def test_a_file_system_that_hangs_on_any_call_holds_nothing_back(node, folder, monkeypatch):
    def hanging(call):
        def function(path, *arguments, **options):
            if str(path).startswith(str(folder)):
                time.sleep(3600)
            return call(path, *arguments, **options)

        return function

    node.spoil(1, "compute.bf16")
    with monkeypatch.context() as patch:
        for name in ("stat", "lstat", "open"):
            patch.setattr(os, name, hanging(getattr(os, name)))
        assert node.run("--timeout", 3, "--keep", folder / "report.json").code == 1


def test_the_verdict_is_out_while_a_file_still_blocks(folder):
    os.mkfifo(pipe := folder / "late.json")
    command = [*COMMAND, "canary", "list", "--format", "line", "--output", pipe]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as running:
        assert running.stdout.readline().startswith(b"PASS")
        assert json.loads(pipe.read_text())["status"] == "pass"


def test_a_stream_is_written_though_children_lack_it(folder):
    (folder / "link").symlink_to("/dev/stderr")
    source = "--from", "examples/devices/node.xml", "--format", "line"
    for name in ("/dev/stderr", folder / "link"):
        command = [*COMMAND, "devices", *source, "--output", name]
        done = subprocess.run(command, capture_output=True, cwd=ROOT)
        assert done.stderr == done.stdout != b""


@pytest.mark.parametrize(
    "sample", ["gate/fp32.safetensors", "devices/node.xml", "graph/dump.dot", "graph/mistakes.json"]
)
def test_a_file_that_is_something_else_is_not_replaced(node, folder, sample):
    path = shutil.copy(ROOT / "examples" / sample, folder)
    assert cli("canary", "list", "--output", path, "--json").json["status"] == "error"
    assert node.run("--output", path).json["status"] == "error"
    node.spoil(1, "compute.bf16")
    assert node.run("--output", path).code == 1
    assert (folder / path).read_bytes() == (ROOT / "examples" / sample).read_bytes()


def test_a_summary_does_not_replace_the_report_that_a_wildcard_names_first(node, folder):
    first, second = folder / "a.json", folder / "b.json"
    node.run("--output", first, "--output", second)
    before = first.read_bytes()
    assert cli("canary", "summarize", "--output", first, second).code == 2
    assert first.read_bytes() == before


@pytest.mark.parametrize("text", ["[1,2,3]", "[[101, 7],\n [5, 6]]", '["a"]'])
def test_a_json_array_is_not_replaced(folder, text):
    (path := folder / "tokens.json").write_text(text)
    assert (cli("canary", "list", "--output", path).code, path.read_text()) == (2, text)


@pytest.mark.parametrize("name", ["train.py", "kernel.CU", "pod.yaml"])
def test_a_source_file_is_known_by_its_name(folder, name):
    (path := folder / name).write_text("a week of work\n")
    assert cli("canary", "list", "--output", path).code == 2
    assert cli("graph", "show", ROOT / GRAPH, "--dot", path).code == 2
    assert path.read_text() == "a week of work\n"


@pytest.mark.parametrize("name", ["r.json", "r.xml", "r.prom", "r.txt"])
def test_an_earlier_report_is_replaced_even_if_a_power_cut_zeroed_it(folder, name):
    (folder / name).write_bytes(bytes(5000))
    for command in ("canary list", "dtypes list"):
        assert cli(*command.split(), "--output", folder / name).code == 0


def test_standard_input_is_not_replaced(folder):
    path = shutil.copy(ROOT / "examples/fleet/today/n1.json", folder)
    with open(path) as stream:
        command = [*COMMAND, "canary", "summarize", "-", "--output", path]
        done = subprocess.run(command, stdin=stream, capture_output=True, cwd=ROOT)
    assert (done.returncode, b"is standard input" in done.stderr) == (2, True)


def test_a_short_write_is_no_pass(folder):
    script = 'ulimit -f 1; exec "$@" >report.json'
    env = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT)}
    command = ["sh", "-c", script, "sh", *COMMAND, "dtypes", "list", "--json"]
    assert subprocess.run(command, cwd=folder, env=env, capture_output=True).returncode == 2


def test_a_full_pipe_that_does_not_block_gets_the_whole_report():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    command = [*COMMAND, "dtypes", "decode", "bf16", *["0x3f80"] * 2000, "--json"]
    with subprocess.Popen(command, stdout=writer, cwd=ROOT, env={}) as running:
        while running.poll() is None and select.select([], [writer], [], 0)[1]:
            time.sleep(0.01)
        os.close(writer)
        with open(reader) as stream:
            assert len(json.load(stream)["data"]["results"]) == 2000
    assert running.returncode == 0


def test_a_terminal_of_no_width_still_gets_the_report():
    assert "compute.bf16" in cli("canary", "list", columns=0).out


def test_without_a_scheduler_the_job_is_none(monkeypatch):
    for name in outputs._JOB_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    assert outputs.expanded(["{job}/{other}"]) == ["none/{other}"]


GRAPH, LOGITS = "examples/graph/decode.toml", "examples/gate/fp32.safetensors"
WRITERS = {
    "report": ["canary", "list", "--output"],
    "drawing": ["graph", "show", ROOT / GRAPH, "--dot"],
    "records": ["canary", "seal", DATA / "released/gate.toml", "--records"],
    "results": ["canary", "eval", "--example", "--results"],
    "refusal": ["canary", "eval", "--example", "--refusal"],
    "gate": ["canary", "new", ROOT / LOGITS, "--force", "--gate"],
}
OTHERS = [
    "gate/fp32.safetensors", "devices/node.xml", "devices/dmesg.txt", "devices/policy.toml",
    "graph/dump.dot", "graph/decode.toml", "graph/mistakes.json", "graph/kernels.ptx",
    "tensormap/maps.jsonl", "tensormap/padded.toml",
]  # fmt: skip


@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("writer", WRITERS)
def test_no_option_replaces_a_file_of_another_kind(folder, writer, bom):
    for sample in OTHERS:
        (folder / "file").write_bytes(content := bom + (ROOT / "examples" / sample).read_bytes())
        result = cli(*WRITERS[writer], folder / "file")
        assert (result.code, "would be overwritten" in result.err) == (2, True), sample
        assert (folder / "file").read_bytes() == content


@pytest.mark.parametrize("first", WRITERS)
def test_each_option_replaces_only_what_it_wrote(folder, first):
    for second in WRITERS:
        path = folder / f"{second}.json"
        assert cli(*WRITERS[first], path).code == 0
        alike = first == second or {first, second} == {"results", "refusal"}
        assert cli(*WRITERS[second], path).code == (0 if alike else 2), second


def test_records_replace_no_text(folder):
    (folder / "notes").write_text("to do\n")
    assert "holds text" in cli(*WRITERS["records"], folder / "notes").err


def test_a_drawing_does_not_replace_standard_input(folder):
    path = shutil.copy(ROOT / GRAPH, folder)
    with open(path) as stream:
        command = [*COMMAND, "graph", "show", "-", "--dot", path]
        done = subprocess.run(command, stdin=stream, capture_output=True, cwd=ROOT)
    assert (done.returncode, b"is standard input" in done.stderr) == (2, True)
