"""Runs the command in each recipe as its engine would. No engine is needed."""

import configparser
import json
import os
import re
import shlex

import pytest
import yaml

from tests.fleet.recipes import (
    DEPLOY,
    INSTALLED,
    Program,
    install_slurm_scripts,
    run,
    unit_command,
    with_state,
)
from tests.fleet.reports import busy, lines, report, wrong
from tests.running import ROOT, cli

# So that `pytest -m gpu` collects on a node that lacks it.
junit = pytest.importorskip("junitparser")


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path / "bin")


def on_path(program):
    return os.environ | {"PATH": f"{program.path.parent}:{os.environ['PATH']}"}


@pytest.fixture
def prolog(tmp_path, program):
    """Runs it with no PATH. Gives its exit code and the arguments that reached scontrol."""
    for name, body in {
        "scontrol": f"printf '%s\\n' \"$@\" >{tmp_path}/drain",
        "sinfo": "echo allocated",
        "logger": f'echo "$@" >>{tmp_path}/syslog',
    }.items():
        (program.path.parent / name).write_text(f"#!/bin/sh\n{body}\n")
        (program.path.parent / name).chmod(0o755)

    def call(gpus, settings="", **variables):
        ours = f"PATH={program.path.parent}:$PATH CUDADIAG={program.path} CUDADIAG_CACHE={tmp_path}"
        ours += f" CUDADIAG_STATE={tmp_path}/state REPORTS={tmp_path}/reports METRICS={tmp_path}"
        scripts = install_slurm_scripts(tmp_path / "slurm", f"{ours}\n{settings}")
        env = {"SLURMD_NODENAME": "n17", "SLURM_CONF": str(tmp_path / "slurm.conf")}
        env |= {"SLURM_JOB_GPUS": gpus, "CUDA_VISIBLE_DEVICES": gpus} if gpus else {}
        code = run(scripts / "prolog", env=env | variables, cwd=tmp_path).returncode
        drain = tmp_path / "drain"
        return code, drain.read_text().splitlines() if drain.exists() else None

    return call


def test_the_prolog_leaves_a_job_without_gpus_alone(prolog, program):
    program.replay(wrong=0)
    assert (prolog(""), program.calls) == ((0, None), [])


def test_the_prolog_ignores_a_fault_on_another_jobs_gpu(prolog, program):
    program.replay(wrong=0, remap=1)
    assert (prolog("2,5"), program.calls[0]["tested"]) == ((0, None), [2, 5])


def test_the_prolog_takes_uuids_where_slurm_gives_them(prolog, program):
    uuid = "GPU-4a2b3c4d-5e6f-4a70-8b91-a2b3c4d50000"
    assert prolog("11", CUDA_VISIBLE_DEVICES=uuid) == (0, None)
    assert (program.calls[0]["tested"], program.calls[0]["code"]) == ([3], 0)


@pytest.mark.parametrize(
    ("gres", "cgroup", "tested"),
    [
        ("Name=gpu File=/dev/nvidia[0-7]\n#AutoDetect=nvml", "ConstrainDevices=yes", 6),
        ("Name=gpu File=/dev/nvidia[0-7]", "#ConstrainDevices=yes", 1),
        ("AutoDetect=nvml", "ConstrainDevices=yes", 1),
    ],
)
def test_the_prolog_knows_when_slurm_numbers_device_files(
    prolog, program, tmp_path, gres, cgroup, tested
):
    (tmp_path / "gres.conf").write_text(gres)
    (tmp_path / "cgroup.conf").write_text(cgroup)
    for index in range(8):
        (folder := tmp_path / "proc" / f"0000:{index}0:06.0").mkdir(parents=True)
        (folder / "information").write_text(f"IRQ: \t 1\nDevice Minor: \t {7 - index}\n")
    assert prolog("1", f"DRIVER_GPUS={tmp_path}/proc") == (0, None)
    assert program.calls[0]["tested"] == [tested]


def test_the_prolog_counts_when_the_jobs_gpu_has_gone(prolog, program):
    program.replay(gpus=7)
    code, drain = prolog("7")
    assert (code, len(program.calls)) == (1, 1) and "7 of 8 expected" in drain[-1]


def test_the_prolog_drains_for_no_fault_of_the_installation(prolog, program, tmp_path):
    assert prolog("0", "PROLOG_OPTIONS=(--no-such-option)") == (0, None)
    assert "--no-such-option" in (tmp_path / "syslog").read_text()
    assert prolog("0", "CUDADIAG=/not/installed") == (0, None)
    assert prolog("0", "syntax ( error") == (0, None)
    program.be_broken()
    assert prolog("0") == (0, None)


def test_the_prolog_holds_the_node_to_the_sites_baseline(prolog, program, tmp_path):
    path = tmp_path / "site baseline.toml"
    path.write_text('format = 1\n[[model]]\nname = "NVIDIA H100 80GB HBM3"\ngpus = 8')
    assert prolog("0", f"BASELINE='{path}'") == (0, None)
    program.replay(gpus=7)
    code, drain = prolog("0", f"BASELINE='{path}'")
    assert (code, "baseline.gpus" in drain[-1]) == (1, True)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("DRAIN=no", "since DRAIN=no"),
        ("DRAIN_LIMIT=3", "allows only 3 nodes"),
        ("DRAIN_LIMIT='20 %'", "is no number or share"),
        ("DRAIN_LIMIT=4", None),
        ("DRAIN_LIMIT=", None),
    ],
)
def test_with_three_nodes_drained_a_setting_may_spare_the_fourth(
    prolog, program, tmp_path, setting, said
):
    listing = "case $* in *%E*) printf 'n%s cudadiag: FAIL\\n' 1 2 3 ;; *) echo idle ;; esac"
    (program.path.parent / "sinfo").write_text(f"#!/bin/sh\n{listing}\n")
    program.replay(wrong=0, gpus=1)
    code, drain = prolog("0", setting)
    assert (code, bool(drain)) == ((0, False) if said else (1, True))
    assert (said or "FAIL") in (tmp_path / "syslog").read_text()


def test_a_mistyped_option_turns_no_check_off(prolog, program):
    program.replay(wrong=0)
    assert prolog("0", "PROLOG_OPTIONS=(--polcy x.toml)")[0] == 1


def test_a_warning_is_logged_and_kept_and_a_pass_is_neither(prolog, program, tmp_path):
    assert prolog("0", SLURM_JOB_ID="41") == (0, None)
    assert not (tmp_path / "syslog").exists() and not (tmp_path / "reports").exists()
    (tmp_path / "state" / "history.sqlite").write_text("damaged")
    for _ in range(2):
        assert prolog("0", SLURM_JOB_ID="41") == (0, None)
    assert "job 41: exit 0: WARN" in (tmp_path / "syslog").read_text()
    assert len(list((tmp_path / "reports").glob("*-41.json"))) == 2


def test_a_last_setting_that_is_for_other_nodes_turns_nothing_off(prolog, program):
    program.replay(wrong=0)
    assert prolog("0", '[ "$SLURMD_NODENAME" = n1 ] && GPUS=4')[0] == 1


def test_the_reason_reaches_scontrol_as_one_word(prolog, program, tmp_path):
    line = "FAIL it's $(touch x) `touch x` * State=RESUME"
    noise = "echo a warning >&2"
    program.path.write_text(f"#!/bin/sh\n{noise}\necho {shlex.quote(line)}\n{noise}\nexit 1\n")
    drain = ["update", "NodeName=n17", "State=DRAIN", f"Reason=cudadiag: {line}"]
    assert (prolog("0"), (tmp_path / "x").exists()) == ((1, drain), False)


STATES = [({}, 0), ({"busy": 3}, 0), ({"remap": 3}, 1), ({"gpus": 7}, 1), ({"lost": 2}, 1)]


@pytest.mark.parametrize(("state", "code"), STATES)
def test_node_problem_detector(program, tmp_path, state, code):
    config = json.loads((DEPLOY / "node-problem-detector" / "cudadiag.json").read_text())
    (rule,) = config["rules"]
    assert rule["condition"] == config["conditions"][0]["type"] and rule["path"] == INSTALLED
    own_timeout = rule["args"][rule["args"].index("--timeout") + 1]
    assert int(own_timeout) < int(config["pluginConfig"]["timeout"].removesuffix("s"))
    program.replay(**state)
    done = run(program.path, *with_state(rule["args"], tmp_path))
    assert (done.returncode, done.stdout[:4]) == (code, "FAIL" if code else "PASS")


def test_nhc(program, tmp_path):
    line = (DEPLOY / "nhc" / "nhc.conf").read_text().splitlines()[-1]
    assert "\\" not in line, "NHC would drop it"
    words = shlex.split(line.partition("||")[2].replace(INSTALLED, str(program.path)))
    command = with_state(words[words.index("/bin/sh") :], tmp_path)
    program.replay(remap=3)
    done = run(*command)
    assert (words[words.index("-m") + 1], done.returncode, done.stdout[:5]) == (
        "!FAIL *",
        0,
        "FAIL ",
    )
    program.be_broken()
    assert ((again := run(*command)).returncode, again.stdout) == (0, done.stdout)
    program.replay(mig=3)  # which hides the remapped rows
    assert run(*command).stdout.startswith("FAIL an earlier failure")
    assert program.calls[-1]["code"] == 0
    program.replay()
    assert run(*command).stdout[:5] in ("PASS ", "WARN ")
    program.be_broken()
    assert ((done := run(*command)).returncode, done.stdout.strip()) == (0, "")


@pytest.mark.parametrize(
    ("state", "code", "word"),
    [
        ({}, 0, "PASS"),
        ({"wrong": 5}, 1, "FAIL"),
        ({"bug": 1}, 0, "UNKN"),
        ({"killed": 1}, 1, "cuda"),
    ],
)
def test_kubernetes(program, state, code, word):
    pod = yaml.safe_load((DEPLOY / "kubernetes" / "pod.yaml").read_text())["spec"]
    (check,) = pod["initContainers"]
    assert check["resources"] == pod["containers"][0]["resources"]
    program.replay(**state)
    done = run(*check["command"], env=on_path(program))
    assert (done.returncode, done.stdout[:4]) == (code, word)


def test_the_dockerfile_copies_what_the_build_needs():
    copies = re.findall(
        r"^COPY (?!--)(.*) \S+$", (DEPLOY / "kubernetes/Dockerfile").read_text(), re.M
    )
    assert set(" ".join(copies).split()) > {"pyproject.toml", "README.md", "cudadiag", "man"}
    assert all((ROOT / name).exists() for name in " ".join(copies).split())


def test_systemd(program, tmp_path):
    unit = configparser.ConfigParser()
    unit.read(DEPLOY / "systemd" / "cudadiag.service")
    program.replay(remap=1)
    done = run(program.path, *unit_command(tmp_path)[1:-1], tmp_path / "cudadiag.prom")
    assert str(done.returncode) in unit["Service"]["SuccessExitStatus"].split()
    assert 'id="rows.pending",status="fail"' in (tmp_path / "cudadiag.prom").read_text()


def outcomes(content):
    """What an independent parser finds, once it has agreed with the suite's own counts."""
    (suite,) = junit.JUnitXml.fromstring(content)
    stated = suite.tests, suite.failures, suite.errors, suite.skipped
    suite.update_statistics()
    assert stated == (suite.tests, suite.failures, suite.errors, suite.skipped) and suite.tests
    return {(case.name, type(result)): result.message for case in suite for result in case.result}


@pytest.mark.parametrize(("candidate", "code"), [("bf16", 0), ("damaged", 1)])
def test_the_ci_job(program, tmp_path, candidate, code):
    (job,) = yaml.safe_load((DEPLOY / "ci" / "gitlab-ci.yml").read_text()).values()
    samples = ROOT / "examples" / "gate"
    files = {"BASELINE": "fp32", "LABELS": "fp32", "CANDIDATE": candidate}
    variables = {name: str(samples / f"{stem}.safetensors") for name, stem in files.items()}
    variables["GATE"] = str(samples / "gate.toml")
    assert variables.keys() == job["variables"].keys()
    done = run(
        "bash", "-ec", "\n".join(job["script"]), env=on_path(program) | variables, cwd=tmp_path
    )
    written = [tmp_path / name for name in job["artifacts"]["reports"]["junit"]]
    found = [outcomes(path.read_bytes()) for path in written if not code or path.exists()]
    kinds = {kind for each in found for _, kind in each}
    assert (done.returncode, kinds - {junit.Skipped}) == (code, {junit.Failure} if code else set())


def test_junit_of_a_node_and_of_a_fleet(program):
    program.replay(wrong=1, busy=2)
    found = outcomes(run(program.path, "canary", "run", "--format", "junit").stdout.encode())
    assert (
        found["compute.bf16", junit.Failure].startswith("wrong at SM 17")
        and ("busy", junit.Error) in found
    )
    reports = [report("n1", change=wrong), report("n2", change=busy), report("n3")]
    text = '<![CDATA[ & "]]> \x01'
    next(each for each in reports[0]["findings"] if each["status"] == "fail")["summary"] = text
    found = outcomes(
        cli("canary", "summarize", "-", "--format", "junit", stdin=lines(reports)).out.encode()
    )
    judged = {key for key in found if key[1] is not junit.Skipped}
    assert judged == {("compute.bf16", junit.Failure), ("busy", junit.Error)}
    assert found["compute.bf16", junit.Failure] == text.replace("\x01", "\\x01")
