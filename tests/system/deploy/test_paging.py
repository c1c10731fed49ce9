"""From a hung job on the simulator to a page at a webhook, through Prometheus and Alertmanager."""

import socket
import time

from harness import SHORT_TIMERS, free_port, wait_for
from harness.dashboards import queries
from harness.monitoring import Alertmanager, Prometheus

STUCK = "*: allreduce 1 f32; sync\n1: hold\n*: allgather 1 f32; sync; await_request"
STRAGGLING = "1: 2000x sleep 0.1; allreduce 1024 f32; sync\n0: 2000x allreduce 1024 f32; sync"
NAMED = {"SLURM_JOB_ID": "48211", "SLURM_JOB_NAME": 'llama "{{ sft }}"\n'}
DCGM_FIELDS = {"GPU_UTIL": 99, "POWER_USAGE": 120, "SM_CLOCK": 1980, "GPU_TEMP": 41}


def wait_for_statuses(webhook, *statuses):
    wait_for(lambda: len(webhook.pages()) >= len(statuses), f"the notifications {statuses}")
    assert tuple(webhook.statuses()) == statuses, [page["labels"] for page in webhook.pages()]


def wait_for_scrapes(prometheus, count=8):
    """Lets enough happen for a second page to arrive, if there were one."""
    moments = set()

    def enough():
        moments.update(series["value"][1] for series in prometheus.query("max(timestamp(up))"))
        return len(moments) >= count

    wait_for(enough, f"{count} scrapes")


def as_dcgm_exporter(daemon):
    """What dcgm-exporter would say of the simulated GPUs, with invented values."""
    uuids = {sample.labels["gpu_uuid"] for sample in daemon.samples("ncclwatch_rank_info")}
    return "".join(
        f'DCGM_FI_DEV_{field}{{gpu="{index}",UUID="{uuid}",Hostname="node"}} {value}\n'
        for field, value in DCGM_FIELDS.items()
        for index, uuid in enumerate(sorted(uuids))
    )


def test_one_page_names_the_culprit_and_resolves_and_every_dashboard_query_has_data(
    processes, start_daemon, job, webhook, alertmanager, tmp_path
):
    port = tmp_path / "class/infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    daemon = start_daemon(*SHORT_TIMERS, "--path.sysfs", tmp_path)
    prometheus = Prometheus(processes, alertmanager, [daemon], more_jobs={"dcgm": webhook.address})
    prometheus.wait_until_ready()
    began = time.time()

    slow = job(2, daemon.socket, env=NAMED).play(STRAGGLING)
    prometheus.wait_for('ALERTS{alertname="NcclJobStraggler"}')
    webhook.metrics = as_dcgm_exporter(daemon)
    prometheus.wait_for("rate(ncclwatch_operation_duration_seconds_count[5s]) > 0")
    prometheus.wait_for("ncclwatch_group_bus_bandwidth_bytes_per_second")
    for rank in slow.ranks:
        rank.kill()
    prometheus.wait_for("ncclwatch_ranks == 0")
    assert not webhook.pages()

    running = job(2, daemon.socket, env=NAMED).play(STUCK)
    wait_for_statuses(webhook, "firing")
    [page] = webhook.pages()
    [incident] = daemon.wait_for(lambda: [i for i in daemon.incidents("critical") if i["state"] == "open"])
    assert page["labels"]["severity"] == "critical"
    assert page["labels"]["fault"] == incident["verdict"]["fault"]
    assert page["annotations"] == {
        "summary": r'Job 48211 (llama "{{ sft }}"\x0a): host_stuck; culprit: rank 1 on node',
        "description": f"Next: {incident['verdict']['next_step']}. "
        f"For the report, run on node: ncclwatch show {incident['id']}",
        "job_id": "48211",
        "kind": "host_stuck",
        "cause": incident["verdict"]["summary"],
        "culprit": "rank 1",
        "node": "node",
        "next_step": incident["verdict"]["next_step"],
        "runbook_url": "file:///usr/share/doc/ncclwatch/docs/runbook.md#host_stuck",
    }
    wait_for_scrapes(prometheus)

    running.release()
    wait_for_statuses(webhook, "firing", "resolved")

    job(2, daemon.socket, env={"NCCLSIM_STALL_AT": "2"}).play("*: 2x allreduce 1 f32; sync")
    prometheus.wait_for('ncclwatch_incident_info{kind="transport_stuck"}')
    (port / "state").write_text("1: DOWN\n")
    prometheus.wait_for('ncclwatch_incident_suspect_info{fault="infrastructure", culprit_node="node"}')
    wait_for_scrapes(prometheus, 2)

    span = {"start": began, "end": time.time(), "step": 0.25}
    peaks = {}
    for title, expression in queries(job_id="48211", __rate_interval="5s", __range="1h"):
        values = [
            float(value) for series in prometheus.query(expression, **span) for _, value in series["values"]
        ]
        assert values, f"{title} has no data"
        peaks[title] = max(values)
    # These answer 0 whatever happens, so having data says little.
    for title in ("Hung jobs", "Jobs with a straggler", "Busy GPUs that are watched", "Lag by rank"):
        assert peaks[title] == 1, title
    assert peaks["GPU-hours idled"] > 2 * 3 / 3600
    assert peaks["Nodes that were blamed"] == 1
    assert [page["status"] for page in webhook.pages() if page["labels"]["job_id"] == "48211"] == [
        "firing",
        "resolved",
    ]


def test_a_restart_and_a_second_node_make_no_second_page(processes, start_daemon, job, webhook, alertmanager):
    """Without etcd, each node pages for the rank that it cannot see or that hangs on it."""
    nodes = [
        start_daemon("--page-after", "1s", "--max-wait", "5s", name=name) for name in ("gpu-01", "gpu-02")
    ]
    prometheus = Prometheus(processes, alertmanager, nodes)
    elsewhere = {2: {"NCCLWATCH_SOCKET": str(nodes[1].socket)}}
    running = job(3, nodes[0].socket, env=NAMED, rank_env=elsewhere).play(STUCK)
    prometheus.wait_for('count(ncclwatch_alert_info{alert="hung"}) == 2')
    wait_for(lambda: [alert["annotations"]["culprit"] for alert in alertmanager.alerts()] == ["rank 1"])
    wait_for_statuses(webhook, "firing")

    for node in nodes:
        node.process.kill()
        node.process.wait()
    prometheus.wait_for("max(up) == 0")
    wait_for_scrapes(prometheus, 4)
    for node in nodes:
        node.start()
    prometheus.wait_for('count(ncclwatch_alert_info{alert="hung"}) == 2')
    wait_for_scrapes(prometheus, 4)

    running.release()
    wait_for_statuses(webhook, "firing", "resolved")


def test_push_and_rules_make_one_page_whichever_delivers_it(
    processes, start_daemon, job, webhook, alertmanager
):
    """One daemon reaches Alertmanager at once. The other's own comes late, and Prometheus stands in."""
    late = Alertmanager(processes, webhook)
    flags = (*SHORT_TIMERS, "--alertmanager.labels", "cluster=hopper", "--alertmanager.urls")
    pushing, cut_off = start_daemon(*flags, alertmanager.url), start_daemon(*flags, late.url, name="cut-off")
    prometheus = Prometheus(
        processes, alertmanager, [pushing, cut_off], external_labels={"cluster": "hopper"}
    )
    jobs = [job(2, daemon.socket, env=NAMED).play(STUCK) for daemon in (pushing, cut_off)]

    wait_for_statuses(webhook, "firing", "firing")
    prometheus.wait_for('ncclwatch:alert:due{alert="hung", route="push"}')
    [by_rule] = prometheus.query('ALERTS{alertname="NcclJobHung"}')
    assert by_rule["metric"]["job_key"] == cut_off.samples("ncclwatch_alert_info")[0].labels["job_key"]

    late.start()
    [pushed] = wait_for(late.alerts, "the push to be tried again")
    [twin] = [alert for alert in alertmanager.alerts() if alert["labels"] == pushed["labels"]]
    assert twin["annotations"] == pushed["annotations"]
    wait_for_statuses(webhook, *["firing"] * 3)  # The third is from the late Alertmanager.

    for running in jobs:
        running.release()
    wait_for_statuses(webhook, *["firing"] * 3, *["resolved"] * 3)


def test_a_push_outlasts_dead_replicas_a_sharper_verdict_and_a_restart(
    start_daemon, job, webhook, alertmanager
):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        refusing = f"http://127.0.0.1:{free_port()}"
        urls = f"http://127.0.0.1:{silent.getsockname()[1]},{refusing},{alertmanager.url}"
        daemon = start_daemon(*SHORT_TIMERS, "--page-hold", "0s", "--alertmanager.urls", urls)
        running = job(2, daemon.socket).play(STUCK)
        wait_for_statuses(webhook, "firing")
        daemon.wait_for(lambda: f"cannot push alerts to {refusing}: cannot connect" in daemon.process.output)
        assert daemon.total("ncclwatch_alert_push_failures_total", alertmanager=alertmanager.url) == 0
        assert daemon.samples("ncclwatch_alert_info", alert="hung", route="push")

        daemon.process.terminate()
        assert daemon.process.finish() == 0
        daemon.start()
        daemon.wait_for(lambda: daemon.samples("ncclwatch_alert_info", alert="hung"))
        running.ranks[1].kill()
        wait_for(lambda: [alert["annotations"]["kind"] for alert in alertmanager.alerts()] == ["rank_gone"])

        running.ranks[0].kill()
        wait_for_statuses(webhook, "firing", "resolved")


def test_a_snooze_resolves_a_page_and_lifting_it_pages_again(start_daemon, job, webhook, alertmanager):
    daemon = start_daemon(*SHORT_TIMERS, "--alertmanager.urls", alertmanager.url)
    job(2, daemon.socket, env=NAMED).play(STUCK)
    wait_for_statuses(webhook, "firing")
    daemon.cli("snooze", "48211", "2h").check_returncode()
    wait_for_statuses(webhook, "firing", "resolved")
    daemon.cli("snooze", "48211", "off").check_returncode()
    wait_for_statuses(webhook, "firing", "resolved", "firing")


def test_a_job_under_ncclwatch_run_on_each_of_two_nodes_is_one_alert(start_daemon, job):
    nodes = [start_daemon(*SHORT_TIMERS, name=name) for name in ("one", "two")]
    own = {
        rank: {"NCCLWATCH_SOCKET": str(nodes[rank // 2].socket), "NCCLWATCH_RUN": f"tag-{rank // 2}"}
        for rank in range(4)
    }
    job(4, nodes[0].socket, env=NAMED, rank_env=own).play(STUCK)
    alerts = [node.wait_for(lambda node=node: node.samples("ncclwatch_alert_info"))[0] for node in nodes]
    assert alerts[0].labels["job_key"] == alerts[1].labels["job_key"]
