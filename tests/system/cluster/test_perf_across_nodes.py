"""Nodes put their timings together through etcd."""

import base64

from harness import wait_for
from harness.nodes import wait_for_leader
from harness.slow_jobs import RANKS, SLOW_JOBS, SLOW_TRANSFERS, finding, perf_of


def wait_for_finding(nodes, case):
    def has_it(node):
        summary = perf_of(node)
        return summary and finding(summary) == (case.kind, case.ranks, case.side)

    wait_for(lambda: all(map(has_it, nodes)), f"{case.kind} on every node", interval=0.5)


def start_nodes(start_node, etcd, count, **options):
    return [start_node(f"gpu-{index}", etcd.url, **options) for index in range(count)]


def test_a_rank_that_is_alone_on_its_node_is_the_straggler_there(etcd, start_node, spread):
    nodes, case = start_nodes(start_node, etcd, RANKS), SLOW_JOBS["late host"]
    job = spread(nodes, 1, case.slow)
    wait_for_finding(nodes, case)
    [incident] = nodes[2].wait_for(
        lambda: [each for each in nodes[2].incidents() if each.kind == "straggler"]
    )
    assert incident.culprits == [2]
    assert not [each for node in nodes[:2] for each in node.incidents() if each.kind == "straggler"]

    timings = [key for key in etcd.stored_keys() if "/perf/timings/" in key]
    assert len(timings) == RANKS
    assert all(len(base64.b64decode(etcd.entry(key)["value"])) < 2000 for key in timings)
    for rank in job.ranks:
        rank.kill()
    wait_for(lambda: not [key for key in etcd.stored_keys() if "/perf/" in key], "its keys to go")


def test_a_slow_node_is_told_from_its_groups(etcd, start_node, spread):
    nodes, case = start_nodes(start_node, etcd, RANKS, timers=()), SLOW_JOBS["slow node"]
    spread(nodes, 1, case.slow, env=SLOW_TRANSFERS, comms=case.comms)
    wait_for_finding(nodes, case)


def test_turns_are_found_again_after_the_leader_restarts(etcd, start_node, spread):
    nodes, case = start_nodes(start_node, etcd, 2, timers=()), SLOW_JOBS["turns"]
    spread(nodes, 2, case.slow)
    wait_for_finding(nodes, case)
    leader = wait_for_leader(nodes)
    leader.process.terminate()
    leader.process.finish()
    leader.start()
    wait_for_finding(nodes, case)
