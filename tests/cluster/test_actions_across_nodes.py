"""Each node ends its own ranks, and only one runs the job's hook."""

import signal

from harness.actions import STUCK, acted_on


def test_the_jobs_hook_runs_once_and_before_any_node_kills(processes, etcd, start_node, spread):
    calls = processes.folder / "calls"
    flags = ["--actions.kill", "true", "--actions.hook-timeout", "8s", "--unwind", "false"]
    for kind in ("hook", "node-hook"):
        script = processes.folder / kind
        script.write_text(f"#!/bin/sh\necho {kind} >>{calls}\n")
        script.chmod(0o755)
        flags += [f"--actions.{kind}", script]
    nodes = [start_node(name, etcd.url, *flags) for name in ("a", "b")]
    assert spread(nodes, 2, STUCK).finish() == [-signal.SIGTERM] * 4

    first, second = incidents = [acted_on(node) for node in nodes]
    assert first["id"] == second["id"]
    assert [(found.kind, found.culprits) for found in incidents] == [("host_stuck", [1])] * 2
    assert sorted(calls.read_text().split()) == ["hook", "node-hook", "node-hook"]
    hooks = {found["actions"][1]["state"]: found["actions"][1] for found in incidents}
    assert set(hooks) == {"done", "skipped"}
    kills = [found["actions"][2] for found in incidents]
    assert [kill["detail"] for kill in kills] == [
        "ended ranks 0-1 with SIGTERM",
        "ended ranks 2-3 with SIGTERM",
    ]
    assert all(hooks["done"]["at"] < kill["at"] for kill in kills)
