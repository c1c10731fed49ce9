"""Plays each case of cases.toml under the agent, and judges the incidents that the daemon writes."""

import time
import tomllib
from pathlib import Path

import pytest

from harness import SHORT_TIMERS

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
FAULTS = [name for name, case in CASES.items() if case["expect"].get("page")]
HEALTHY = [name for name in CASES if name not in FAULTS]

# With these timers only a proof can page, however slow the machine is.
PROOF_TIMERS = ("--stall-after", "1h", "--page-after", "2h")
UNPROVABLE = ("host_stuck", "device_stuck", "transport_stuck")
SOONEST_UNPROVEN_PAGE = 1.5  # seconds: half of the short --page-after
AFTERMATH = 1.0  # seconds in which a second or a late page would show


def play(case, daemon, job):
    ranks = job(case["ranks"], daemon.socket, env=case.get("env"))
    return ranks.play(case["program"], case.get("comms"), case.get("lookup"))


def assert_verdict(incidents, expect):
    assert len(incidents) == 1, incidents
    incident = incidents[0]
    assert incident.kind in expect["kind"].split("|"), incident
    assert incident.culprits == expect["culprits"], incident
    for field, value in expect.get("operation", {}).items():
        assert incident["verdict"]["operation"][field] == value, incident


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_pages_once_with_its_cause(name, start_daemon, job):
    case, expect = CASES[name], CASES[name]["expect"]
    daemon = start_daemon(*(PROOF_TIMERS if expect.get("proof") else SHORT_TIMERS))
    ranks = play(case, daemon, job)

    page = daemon.wait_for_incident("critical")
    paged_at, marks = time.time(), ranks.marks()
    assert marks, f"paged before the fault: {page}"
    if expect["kind"] in UNPROVABLE:
        assert paged_at - min(marks) >= SOONEST_UNPROVEN_PAGE
    time.sleep(AFTERMATH)
    assert_verdict(daemon.incidents("critical"), expect)
    if expect.get("finishes"):
        assert ranks.finish() == [0] * case["ranks"]
    assert daemon.process.poll() is None


@pytest.mark.parametrize("name", ["cause-order-with-sync", "cause-victim-behind-an-event"])
def test_spinning_in_a_wait_for_the_gpu_changes_no_verdict(name, daemon, job):
    """CUDA spins by default, so a real job's victims look busy."""
    play(CASES[name] | {"env": {"NCCLSIM_SPIN": "1"}}, daemon, job)
    daemon.wait_for_incident("critical")
    assert_verdict(daemon.incidents("critical"), CASES[name]["expect"])


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_never_pages(name, daemon, job):
    case, expect = CASES[name], CASES[name]["expect"]
    assert play(case, daemon, job).finish() == [0] * case["ranks"]

    time.sleep(AFTERMATH)
    assert daemon.incidents("critical") == []
    if "kind" in expect:
        assert_verdict([i for i in daemon.incidents() if i.kind == expect["kind"]], expect)
    assert daemon.process.poll() is None
