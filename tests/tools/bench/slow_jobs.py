"""What `ncclwatch perf` makes of planted delays on four nodes. The true cost is by the job's own clock."""

import time

from harness import Daemon, Job
from harness.etcd import Etcd
from harness.hosts import Hosts
from harness.network import ring_job
from harness.nodes import status_of
from harness.slow_jobs import RANKS, SLOW_JOBS, SLOW_TRANSFERS, finding, perf_of

SECONDS = 12  # The second survey has ended by then.
SLOW_LINK = ("root", "tbf", "rate", "40mbit", "burst", "16kb", "latency", "1s")


def observe(job, daemons):
    """Gives the summary, and the true time between marks."""
    job.wait_for_marks(2)
    time.sleep(SECONDS)
    summary, marks = daemons[0].wait_for(lambda: perf_of(daemons[0])), job.marks()
    assert status_of(daemons[0])["leader"]
    for rank in job.ranks:
        rank.end_group()
    return summary, (marks[-1] - marks[1]) / (len(marks) - 2)


def measure(processes, row):
    hosts = Hosts(processes, RANKS)
    flags = ("--cluster.etcd", Etcd(processes).start().url)

    def play(is_real, case, is_slow):
        daemons = [Daemon(processes, flags, name=host.name).start() for host in hosts]
        has_slow_link = is_real and is_slow and case.slow_node is not None
        if has_slow_link:
            hosts[case.slow_node].run("tc", "qdisc", "add", "dev", "eth0", *SLOW_LINK)
        sockets = {rank: {"NCCLWATCH_SOCKET": str(daemons[rank].socket)} for rank in range(RANKS)}
        job = (
            ring_job(hosts, daemons)
            if is_real
            else Job(processes, RANKS, daemons[0].socket, SLOW_TRANSFERS, sockets)
        )
        seen = observe(
            job.play(case.slow if is_slow and not has_slow_link else case.cured, case.comms), daemons
        )
        for host in hosts:
            host.kill_all()
        for daemon in daemons:
            daemon.process.end_group()
        if has_slow_link:
            hosts[case.slow_node].run("tc", "qdisc", "del", "dev", "eth0", "root")
        return seen

    for is_real in (False, True):
        wrong = 0
        for name, case in SLOW_JOBS.items():
            (slow, slow_step), (cured, cured_step) = (
                play(is_real, case, is_slow) for is_slow in (True, False)
            )
            truth, cost = 1 - cured_step / slow_step, slow["conclusion"]["cost_share"]
            what = (
                f"{'Real NCCL' if is_real else 'Simulator'}, {name}: cost {cost:.0%} for {truth:.0%}, off by"
            )
            row(what, 100 * abs(cost / truth - 1), "%", 20)
            for summary, right in (
                (slow, (case.kind, case.ranks, case.side)),
                (cured, ("none", [], "unknown")),
            ):
                if finding(summary) != right:
                    wrong += 1
                    print(f"  not {right}:", *summary["summary"], sep="\n    ")
        row(f"  wrong conclusions, for these and the {len(SLOW_JOBS)} jobs without the delay", wrong, "", 0)
