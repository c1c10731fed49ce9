"""`ncclwatch trace` on a job that spans nodes."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path

from harness import Job, free_port, wait_for
from harness.nodes import is_page, wait_for_copies, wait_for_leader
from harness.traces import Trace, wait_for_trace

STEPS = "*: 40x allreduce 256 f32; sync\n*: hold"
ALL = ["rank 0 (a)", "rank 1 (a)", "rank 2 (b)", "rank 3 (b)"]


def has_all_steps(trace):
    return all(trace.names(rank, "stream") == ["AllReduce"] * 40 for rank in range(4))


def ends_on(trace, *ranks):
    """When each collective ended on the first of these ranks."""
    return [
        min(each["end"] for each in one) for one in zip(*(trace.on(r, "stream") for r in ranks), strict=True)
    ]


def set_clock_ahead(file):
    def later(match):
        return f"{datetime.fromisoformat(match[0]) + timedelta(seconds=61):%Y-%m-%dT%H:%M:%S}"

    file.write_text(re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", later, file.read_text()))


def test_every_node_gives_all_ranks_and_dumps_are_lined_up(processes, etcd, start_node, spread):
    nodes = [start_node(name, etcd.url, "--unwind", "false", timers=("--stall-after", "1h")) for name in "ab"]
    spread(nodes, 2, STEPS)
    for node in nodes:
        trace = wait_for_trace(node, has_all_steps)
        assert (trace.processes, trace.stderr) == (ALL, "")
    trace.check_with_perfetto()
    assert not any(node.incidents() for node in nodes)

    # Each node's own dump, taken at different moments. One clock is then set wrong.
    folders = [processes.folder / f"of-{node.name}" for node in nodes]
    stored = [node.cli("dump", "--json", "--dump-dir", to) for node, to in zip(nodes, folders, strict=True)]
    assert "lacks ranks 2-3" in Trace(nodes[0].cli("trace", folders[0])).stderr
    before = Trace(nodes[0].cli("trace", *folders))
    set_clock_ahead(Path(json.loads(stored[1].stdout)[0]["path"]) / "incident.json")
    after = Trace(nodes[0].cli("trace", *folders))
    assert (after.processes, after.stderr) == (ALL, "")
    assert after.slices == before.slices
    lags = [here - there for here, there in zip(ends_on(after, 0, 1), ends_on(after, 2, 3), strict=True)]
    assert min(lags) <= 0 <= max(lags)

    nodes[1].process.terminate()
    wait_for(lambda: not any(key.endswith("/b") for key in etcd.stored_keys()), "b to leave")
    alone = Trace(nodes[0].cli("trace"))
    assert (alone.processes, "lacks ranks 2-3" in alone.stderr) == (ALL[:2], True)


def test_a_hang_keeps_its_verdict_and_its_dumps_are_merged(etcd, start_node, spread):
    nodes = [start_node(name, etcd.url, "--unwind", "false") for name in "ab"]
    spread(nodes, 2, "*: allreduce 1 f32; sync\n0-2: allgather 8 f32; sync\n3: hold")
    paged, _ = wait_for_copies(nodes, is_page)
    follower = next(node for node in nodes if node is not wait_for_leader(nodes))
    live = wait_for_trace(follower, lambda trace: trace.processes == ALL)
    stored = Trace(follower.cli("trace", *(node.dump_dir for node in nodes)))
    for trace in (live, stored):
        last = [trace.names(rank, "stream")[-1] for rank in range(4)]
        assert last == ["AllGather (unfinished)"] * 3 + ["AllReduce"]
    stored.check_with_perfetto()
    for node in nodes:
        (incident,) = node.incidents("critical")
        assert (incident["id"], incident["state"], incident.culprits) == (paged["id"], "open", [3])


def test_without_etcd_a_node_gives_its_own_ranks(etcd, start_node, spread):
    nodes = [start_node(name, etcd.url, "--unwind", "false") for name in "ab"]
    spread(nodes, 1, STEPS)
    wait_for_leader(nodes)
    etcd.process.kill()
    etcd.process.wait()
    trace = Trace(nodes[1].cli("trace"))
    assert (trace.processes, "lacks rank 0" in trace.stderr) == (["rank 1 (b)"], True)


def test_a_large_job_says_what_is_left_out(processes, etcd, start_node):
    nodes = [start_node(name, etcd.url) for name in "ab"]
    alike = {"WORLD_SIZE": "1024", "MASTER_PORT": str(free_port())}
    for rank, node in enumerate(nodes):
        Job(processes, 1, node.socket, alike, {0: {"RANK": str(rank)}}).run(["sleep", "1000"])
    trace = wait_for_trace(nodes[0], lambda trace: len(trace.processes) == 2)
    assert "only about 64 finished and 256 unfinished operations" in trace.stderr
    assert "lacks ranks 2-1023" in trace.stderr
    assert "no shared collective lines up b with a" in trace.stderr
