"""`uuid visible`, and the model of the driver behind it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudadiag.backend.devices.sources import ticket
from cudadiag.backend.devices.visibility import predict
from tests.devices.dumps import H100, SLOW_CARD, dump, mig, problems
from tests.devices.replay import error, uuid_of
from tests.running import DATA, cli

ANSWERS = [*map(json.loads, (DATA / "devices" / "visible-devices.jsonl").read_text().splitlines())]
FOUR = dump({}, {}, {}, {})


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)


def explain(*value, node=FOUR):
    return cli("uuid", "visible", *value, "--from", "-", "--json", stdin=node)


def test_gives_every_answer_of_the_real_driver():
    assert len(ANSWERS) > 80
    for answer in ANSWERS:
        data = cli("uuid", "visible", answer["value"], "--from", H100, "--json").data
        expected = answer["cuda_error"], [uuid_of(0)] * answer["visible"]
        assert (data["cuda_error"], data["visible"]) == expected, answer


@pytest.mark.parametrize(
    ("value", "indices", "cuda_error", "status", "why"),
    [
        ("2,0", [2, 0], 0, "pass", ""),
        ("0,3,-1,1", [0, 3], 0, "warn", "negative"),
        ("1,2,1", [], 101, "fail", "twice"),
        ("0-3", [0], 0, "warn", "read as 0"),
        ("", [], 100, "warn", "unlike unset"),
        ("all", [], 100, "fail", "NVIDIA_VISIBLE_DEVICES"),
        (f"1,{uuid_of(0)}", [1], 0, "warn", "list of indices"),
        (f"GPU-4a, {uuid_of(0)}", [3], 0, "warn", "no space"),
        (uuid_of(1)[4:], [2], 0, "warn", "read as 2 (a UUID needs GPU-"),
        (uuid_of(3)[4:], [], 100, "fail", "needs GPU-"),
        (uuid_of(1).lower(), [], 100, "fail", "upper case"),
    ],
)
def test_says_what_is_kept_and_why(value, indices, cuda_error, status, why):
    result = explain(value)
    assert result.data["visible"] == [uuid_of(index) for index in indices]
    assert (result.data["cuda_error"], result.json["status"]) == (cuda_error, status)
    assert why in result.json["summary"] and result.findings("visible", status)
    assert [each["nvml_index"] for each in result.data["entries"] if each["kept"]] == indices


def test_takes_the_variable_and_tells_empty_from_unset(monkeypatch):
    assert len(explain().data["visible"]) == 4
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (explain().data["visible"], explain("1").data["visible"]) == ([], [uuid_of(1)])


def test_a_container_has_renumbered_its_one_gpu():
    (finding,) = explain("1", node=dump({})).findings(status="fail")
    assert "from 0" in finding["remedy"] and "Unset" in finding["remedy"]


def test_an_ambiguous_prefix_lists_its_matches_and_picks_none():
    twin = "GPU-1a9f" + uuid_of(0)[8:]
    data = explain("GPU-1a", node=dump({}, {"uuid": twin})).data
    assert (data["visible"], data["entries"][0]["matches"]) == ([], [uuid_of(0), twin])


def test_the_fast_card_comes_first_unless_the_order_is_by_bus(monkeypatch):
    result = explain("0", node=dump(SLOW_CARD, {}))
    assert result.data["visible"] == [uuid_of(1)]
    assert "PCI_BUS_ID" in result.findings("visible.order")[0]["summary"]
    assert problems(result) == [("visible.doubt", "warn", "none")]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    result = explain("0", node=dump(SLOW_CARD, {}))
    assert (result.data["visible"], problems(result)) == ([uuid_of(0)], [])


@pytest.mark.parametrize("order", ["pci_bus_id", "junk", ""])
def test_any_other_order_is_error_101_as_on_the_real_driver(monkeypatch, order):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert explain().data["cuda_error"] == 101


def test_mig():
    node = dump({}, mig(3, 4))
    old = f"MIG-{uuid_of(1)}/4/0"
    assert (explain(old, node=node).data["visible"], explain(old, node=node).code) == ([old], 0)
    guess = explain("0,1", node=node).data
    assert guess["visible"] == [f"MIG-{uuid_of(1)}/3/0"] and "MIG" in guess["doubt"]
    assert [each["kept"] for each in guess["entries"]] == [False, True]


def test_a_dump_cannot_deny_a_slices_uuid():
    result = explain("MIG-" + "f" * 32, node=dump(mig(3)))
    assert result.code == 3 and "UUIDs of its MIG slices" in result.out


def test_asks_the_driver_with_that_value_and_reports_a_disagreement(node8):
    node8.cuda = [node8.gpus[2]]
    agreed = cli("uuid", "visible", "2", "--json")
    assert (agreed.json["status"], agreed.data["basis"]) == ("pass", "hardware")
    assert (node8.root / "cuInit").read_text() == "2"
    result = cli("uuid", "visible", "3", "--json")
    assert result.data["visible"] == [uuid_of(2)]
    assert problems(result) == [("visible.driver", "warn", "none")]
    assert "gives nvml:2, and the model nvml:3" in cli("uuid", "visible", "3").out


def test_a_driver_that_does_not_start_leaves_the_model(machine):
    machine.cuda = 802
    result = cli("uuid", "visible", "0", "--json")
    assert (result.code, result.data["visible"], result.data["basis"]) == (3, [uuid_of(0)], "model")
    machine.starting = error(9)
    assert cli("uuid", "visible", "0").code == 3


def test_a_mistyped_option_is_no_value():
    assert cli("uuid", "visible", "--jsno").code == 2


NODE = ticket.node_of(FOUR, "four")
pieces = st.sampled_from(["GPU-", "MIG-", ",", ",", "-", " ", "/", "1a", "2", "0", "3", "9" * 30])


@given(st.lists(pieces | st.text(max_size=2), max_size=12).map("".join))
def test_any_value_keeps_a_leading_run_of_distinct_devices(value):
    result = predict(NODE, value)
    assert bool(result.visible) == (result.cuda_error == 0)
    assert len(set(result.visible)) == len(result.visible)
    assert result.visible == [entry.device for entry in result.entries[: len(result.visible)]]
    assert all(entry.device or entry.note for entry in result.entries)


def test_its_table_can_be_written_to_one_file_twice(tmp_path):
    words = ("uuid", "visible", "0", "--from", H100, "--output", tmp_path / "visible.txt")
    assert [cli(*words).code, cli(*words).code] == [0, 0]
