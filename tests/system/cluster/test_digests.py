"""Mismatches that do not hang, between ranks that no node sees together."""

import json

from harness import wait_for
from harness.nodes import is_page, pages, wait_for_copies, wait_for_leader

STEP = "allreduce 1024 f32; allreduce 64 f32; allgather 16 f32; sync"
# Far more calls follow the odd one than a node lists.
ONE_ODD_CALL = f"""
*: 50x {STEP}
2,3: allreduce 1024 f32 op=max
0,1,4,5: allreduce 1024 f32
*: allreduce 64 f32; allgather 16 f32; sync
*: 150x {STEP}
"""
RUNS_ON = f"*: mark\n*: 100000x {STEP}; sleep 0.05"


def wait_for_the_odd_call(nodes):
    copies = wait_for_copies(nodes, is_page)
    for copy in copies:
        assert (copy.kind, copy.culprits) == ("mismatch", [2, 3])
        assert copy["verdict"]["operation"]["seq"] == 151
    return copies


def test_a_job_that_runs_on_is_paged_once(etcd, start_node, spread):
    nodes = [start_node(name, etcd.url) for name in "abc"]
    job = spread(nodes, 2, ONE_ODD_CALL + RUNS_ON)
    wait_for_the_odd_call(nodes)
    assert nodes[0].cli("show").stdout.startswith("WRONG")
    for rank in job.ranks:
        rank.kill()
    wait_for(lambda: not etcd.stored_keys(), "the job's keys to go")
    assert len(pages(nodes)) == 1


def test_a_job_that_ends_first_is_still_told(etcd, start_node, spread):
    nodes = [start_node(name, etcd.url) for name in "abc"]
    assert spread(nodes, 2, ONE_ODD_CALL).finish() == [0] * 6
    wait_for_the_odd_call(nodes)
    wait_for(lambda: not etcd.stored_keys(), "the job's keys to go")
    assert len(pages(nodes)) == 1
    (merged,) = json.loads(nodes[0].cli("analyze", "--json", *(node.dump_dir for node in nodes)).stdout)
    assert (merged["verdict"]["culprits"], len(merged["ranks"])) == ([2, 3], 6)


def test_a_healthy_job_costs_a_write_now_and_then_and_no_round(etcd, start_node, spread):
    nodes = [start_node(name, etcd.url, timers=()) for name in "ab"]
    job = spread(nodes, 1, f"*: {STEP}\n{RUNS_ON}")
    job.wait_for_marks(2)
    leader = wait_for_leader(nodes)
    members = [key for key in etcd.stored_keys() if "/member/" in key]

    def wait_for_digests():
        before = [etcd.entry(key)["value"] for key in members]
        wait_for(
            lambda: all(etcd.entry(key)["value"] != old for key, old in zip(members, before, strict=True))
        )

    wait_for_digests()

    def writes():
        keys = [key for key in etcd.stored_keys() if "/perf/" not in key]  # Surveys have their own bound.
        return sum(int(etcd.entry(key)["version"]) for key in keys)

    written, rounds = writes(), leader.total("ncclwatch_cluster_rounds_total")
    wait_for_digests()
    wait_for_digests()
    assert leader.total("ncclwatch_cluster_rounds_total") == rounds
    assert writes() - written <= 3 * len(nodes)
    assert not any(node.incidents() for node in nodes)
