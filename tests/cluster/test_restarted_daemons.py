"""With etcd, a job keeps its one incident when its daemons restart."""

import signal

import pytest

from harness import wait_for
from harness.actions import outcomes
from harness.restart import Pager, judged_again, paged, stop

RANK_3_HOLDS = "*: 4x allreduce 8 f32; sync\n3: hold\n*: allreduce 8 f32; sync"


@pytest.mark.parametrize(
    ("which", "how"), [("all", signal.SIGTERM), ("all", signal.SIGKILL), ("follower", signal.SIGKILL)]
)
def test_the_incident_its_page_and_its_actions_outlast_a_restart(
    processes, etcd, start_node, spread, request, which, how
):
    pager = Pager()
    request.addfinalizer(pager.close)
    hook, calls = processes.folder / "hook.sh", processes.folder / "calls"
    hook.write_text(f"#!/bin/sh\necho called >> {calls}\n")
    hook.chmod(0o755)
    flags = (*pager.flags, "--unwind", "false", "--actions.hook", hook)
    nodes = [start_node(name, etcd.url, *flags) for name in ("gpu-01", "gpu-02")]
    running = spread(nodes, 2, RANK_3_HOLDS)
    [incident_id] = {paged(node)["incident_id"] for node in nodes}
    taken = [outcomes(node) for node in nodes]
    wait_for(pager.notices)

    leader = nodes[0].incidents()[0]["leader"]
    restarted = [node for node in nodes if which == "all" or node.incidents()[0]["node"] != leader]
    for node in restarted:
        stop(node, how)
    for node in restarted:
        node.start()
    for node in restarted:
        incident = judged_again(node)
        assert (incident["id"], incident["state"], incident.culprits) == (incident_id, "open", [3])
    for node in nodes:
        node.wait_for(lambda node=node: node.incidents()[0]["job_wide"], "the leader's verdict")
    assert pager.notices() == ["firing"]

    running.release()
    for node in nodes:
        node.wait_for(lambda node=node: [each["state"] for each in node.incidents()] == ["resolved"])
    assert ([outcomes(node) for node in nodes], calls.read_text()) == (taken, "called\n")
