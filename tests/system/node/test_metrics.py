"""/metrics of a live daemon, with jobs on the simulator."""

import re
import subprocess

from harness import PATIENCE, SHORT_TIMERS, free_port, paths

STUCK = "*: allreduce 1 f32; sync\n0: allgather 1 f32; sync; block\n1: hold; allgather 1 f32; sync; block"


def by_local_rank(daemon, name, **labels):
    return {int(sample.labels["local_rank"]): sample.value for sample in daemon.samples(name, **labels)}


def test_counts_are_exact_and_go_with_their_ranks(daemon, job):
    running = job(2, daemon.socket).play(
        "*: 300x allreduce 1000 f32\n*: 3x allgather 10 bf16\n*: sync; mark; hold"
    )
    running.wait_for_marks(2)
    daemon.wait_for(lambda: by_local_rank(daemon, "ncclwatch_rank_completed_sequence") == {0: 303, 1: 303})

    assert by_local_rank(daemon, "ncclwatch_rank_issued_sequence") == {0: 303, 1: 303}
    assert by_local_rank(daemon, "ncclwatch_rank_pending_operations") == {0: 0, 1: 0}
    assert by_local_rank(daemon, "ncclwatch_operations_total", operation="AllReduce") == {0: 300, 1: 300}
    assert daemon.total("ncclwatch_operation_bytes_total", operation="AllReduce") == 2 * 300 * 1000 * 4
    assert daemon.total("ncclwatch_operation_bytes_total", operation="AllGather") == 2 * 3 * 10 * 2
    assert daemon.wait_for(lambda: daemon.total("ncclwatch_operation_duration_seconds_count")) <= 2 * 303
    assert daemon.total("ncclwatch_rank_tracking", level="stream_writes") == 2
    assert daemon.total("ncclwatch_rank_not_observed") == 0
    for progress in by_local_rank(daemon, "ncclwatch_rank_last_progress_timestamp_seconds").values():
        assert abs(progress - running.marks()[0]) < PATIENCE

    running.release()
    assert running.finish() == [0, 0]
    daemon.wait_for(lambda: "job_slot" not in daemon.scrape(), "the job's series to go")
    assert daemon.total("ncclwatch_ranks") == 0


def test_two_jobs_do_not_collide(daemon, job):
    for count in (3, 5):
        env = {"SLURM_JOB_ID": f"4821{count}"}
        job(2, daemon.socket, env=env).play(f"*: {count}x allreduce 1 f32\n*: sync; hold")
    daemon.wait_for(lambda: daemon.total("ncclwatch_operations_total") == 16)

    slots = {s.labels["job_id"]: s.labels["job_slot"] for s in daemon.samples("ncclwatch_job_info")}
    assert by_local_rank(daemon, "ncclwatch_operations_total", job_slot=slots["48213"]) == {0: 3, 1: 3}
    assert by_local_rank(daemon, "ncclwatch_operations_total", job_slot=slots["48215"]) == {0: 5, 1: 5}
    assert len(daemon.samples("ncclwatch_rank_info", hpc_job="48213")) == 2
    named = set(re.findall(r'^(\w+)\{.*"48213"', daemon.scrape(), re.MULTILINE))
    assert named == {"ncclwatch_job_info", "ncclwatch_rank_info"}


def test_an_incident_fires_with_its_culprit_and_clears(daemon, job):
    stuck = job(2, daemon.socket).play(STUCK)
    [page] = daemon.wait_for(
        lambda: daemon.samples("ncclwatch_incident_info", severity="critical", alerting="true")
    )
    assert {"kind": "host_stuck", "culprits": "1", "operation": "AllGather"}.items() <= page.labels.items()
    assert page.labels["incident_id"] == daemon.wait_for_incident("critical")["id"]
    assert daemon.total("ncclwatch_incidents_open", kind="host_stuck", severity="critical") == 1
    assert by_local_rank(daemon, "ncclwatch_rank_culprit") == {0: 0, 1: 1}
    assert by_local_rank(daemon, "ncclwatch_rank_pending_operations") == {0: 1, 1: 0}
    assert by_local_rank(daemon, "ncclwatch_rank_issued_sequence") == {0: 2, 1: 1}

    stuck.release()
    daemon.wait_for(lambda: not daemon.samples("ncclwatch_incident_info"), "the incident to clear")
    assert daemon.total("ncclwatch_incidents_open") == 0
    assert by_local_rank(daemon, "ncclwatch_rank_culprit") == {0: 0, 1: 0}
    assert daemon.total("ncclwatch_incidents_total") >= 1


def test_a_rank_that_left_alerts_only_after_the_hold(start_daemon, job):
    daemons = {hold: start_daemon(*SHORT_TIMERS, "--page-hold", hold, name=hold) for hold in ("1h", "1s")}
    for daemon in daemons.values():
        job(2, daemon.socket).play("*: allreduce 1 f32; sync\n0: allreduce 1 f32; sync\n1: kill")

    def alerting(hold):
        found = daemons[hold].samples("ncclwatch_incident_info", kind="rank_gone", culprits="1")
        return [sample.labels["alerting"] for sample in found]

    daemons["1s"].wait_for(lambda: alerting("1s") == ["true"])
    assert daemons["1h"].wait_for(lambda: alerting("1h")) == ["false"]


def test_a_rank_whose_gpu_cannot_be_followed_says_so(daemon, job):
    broken = {"NCCLSIM_FAIL": "cuMemHostRegister,cuEventCreate"}
    job(2, daemon.socket, rank_env={1: broken}).play("*: allreduce 1 f32; sync; hold")
    daemon.wait_for(lambda: daemon.total("ncclwatch_operations_total") == 2)
    assert by_local_rank(daemon, "ncclwatch_rank_tracking", level="host_only") == {0: 0, 1: 1}
    assert [rank for rank, gaps in by_local_rank(daemon, "ncclwatch_rank_not_observed").items() if gaps] == [
        1
    ]
    assert "not observed on rank 1: " in daemon.cli("status").stdout


def test_promtool_and_the_manual_agree_with_a_live_scrape(start_daemon, job):
    nobody = f"http://127.0.0.1:{free_port()}"
    daemon = start_daemon(*SHORT_TIMERS, "--alertmanager.urls", nobody, "--cluster.etcd", nobody)
    hostile = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": 'a"} 1\n\\ \udcff \x1b[2J é'}
    job(2, daemon.socket, env=hostile).play(STUCK)
    job(2, daemon.socket).play("*: 20000x allreduce 8 f32; sync; sleep 0.01")
    daemon.wait_for(lambda: daemon.samples("ncclwatch_group_bus_bandwidth_bytes_per_second"))
    daemon.wait_for(lambda: daemon.samples("ncclwatch_alert_info", alert="hung"))
    scrape = daemon.scrape()
    assert "é" in scrape

    check = subprocess.run(["promtool", "check", "metrics"], input=scrape, capture_output=True, text=True)
    assert (check.returncode, check.stderr) == (0, "")

    manual = (paths.ROOT / "docs/monitoring.md").read_text()
    documented = dict(re.findall(r"^\| `(ncclwatch_\w+)` \|([^|]*)\|", manual, re.MULTILINE))
    del documented["ncclwatch_incident_link_info"]  # It takes a broken link, so test_links.py compares it.
    del documented["ncclwatch_kubernetes_connected"]  # It takes a pod, so test_kubernetes.py waits for it.
    assert set(re.findall(r"^# TYPE (\S+)", scrape, re.MULTILINE)) == set(documented)
    for name, listed in documented.items():
        labels = (daemon.samples(name) or daemon.samples(f"{name}_count"))[0].labels
        assert set(labels) ^ set(re.findall(r"\w+", listed)) <= {"job_slot", "local_rank"}, name
