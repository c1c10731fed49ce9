"""The README's two lines: real Slurm and torchrun on two hosts, as an ordinary user with the wheel."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import paths, wait_for
from harness.cli import SYSTEM_PYTHON, wait_for_output
from harness.hosts import Hosts
from harness.packages import INDEX, PLAIN_PATH, package
from harness.pytorch import NEWEST

ALICE = 2001
# Starting PyTorch on a busy machine must not count as a hang, and the checkpoint must outlast `page_after`.
TIMERS = ("--stall-after", "3s", "--page-after", "10s")
SLURM_CONF = """
ClusterName=test
SlurmctldHost=gpu-0
SlurmUser=root
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd-%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
NodeName=gpu-[0-1] CPUs=2
PartitionName=main Nodes=ALL Default=YES
"""


def set_up_cluster(folder):
    """Shell code that adds Slurm and a user to the hosts' files, and lets that user read PyTorch."""
    etc = folder / "etc"
    (etc / "slurm").mkdir(parents=True)
    (etc / "slurm/slurm.conf").write_text(SLURM_CONF)
    (etc / "slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (etc / "passwd").write_text(f"root:x:0:0::/:/bin/sh\nalice:x:{ALICE}:{ALICE}::{folder}/home:/bin/sh\n")
    (etc / "group").write_text(f"root:x:0:\nalice:x:{ALICE}:\n")
    python = NEWEST.python.resolve().parents[1]
    needed = {
        path for path in (paths.CACHE, paths.ROOT, paths.BUILD, python) if path.is_relative_to(Path.home())
    }
    kept = "".join(
        f"mkdir -p /run/home{path}; mount --bind {path} /run/home{path}\n" for path in sorted(needed)
    )
    return f"""
        mount -t tmpfs -o mode=755 run /run
        mount -t overlay -o lowerdir={paths.SLURM}/usr:/usr usr /usr
        mount -t overlay -o lowerdir={etc}:/etc etc /etc
        mkdir -p /run/munge /run/home{Path.home()}
        {kept}mount --rbind /run/home{Path.home()} {Path.home()}
        mungekey --keyfile=/run/munge.key
        munged --force --key-file=/run/munge.key --seed-file=/run/munge/seed --log-file=/run/munge/log"""


@pytest.fixture
def cluster(processes):
    """Gives the hosts, and a function that starts `srun` on both as alice."""
    wheels = [package("*.whl"), *INDEX.glob("py_spy-*.whl")]
    env = NEWEST.prepare()
    hosts = Hosts(processes, 2, set_up_cluster(processes.folder), is_debian=False)
    first = hosts[0]
    first.start("sh", "-c", "exec /usr/sbin/slurmctld* -D")
    for host in hosts:
        host.start("sh", "-c", "exec /usr/sbin/slurmd* -D -d /usr/sbin/slurmstepd*")

    os.chown(hosts.home, ALICE, ALICE)
    for file in (*wheels, Path(__file__).with_name("steps.py")):
        shutil.copy(file, hosts.home)
    first.run(SYSTEM_PYTHON, "-m", "venv", "venv", uid=ALICE)
    first.run("venv/bin/pip", "install", "--no-index", "--find-links", ".", wheels[0].name, uid=ALICE)
    idle = ("sh", "-c", "sinfo --noheader --format='%D %T' || true")
    wait_for(lambda: first.run(*idle).strip() == "2 idle", "Slurm to start", interval=0.2)

    # Both hosts get the same folder for sockets, since srun passes the variables on.
    env |= {"PATH": f"{hosts.home}/venv/bin:{NEWEST.folder}/bin:{PLAIN_PATH}", "USER": "alice"}
    return hosts, lambda *command: first.start("srun", "--nodes=2", *command, uid=ALICE, env=env)


def assert_nothing_is_left(hosts):
    for host in hosts:
        assert host.pids("ncclwatchd") + host.pids("etcd") == []
        assert list(host.runtime.iterdir()) == []


@pytest.mark.parametrize(
    "rendezvous",
    ["--rdzv-backend c10d --rdzv-endpoint gpu-0:29400", "--master-addr gpu-0 --node-rank $SLURM_NODEID"],
    ids=["c10d", "static"],
)
def test_a_hang_on_the_second_host_is_named_once_and_a_checkpoint_on_the_first_pages_nobody(
    cluster, rendezvous
):
    hosts, srun = cluster
    torchrun = f"exec torchrun --nnodes 2 {rendezvous} steps.py checkpoint"
    job = srun("ncclwatch", "run", *TIMERS, "--kill", "--", "sh", "-c", torchrun)
    wait_for_output(job, "about to hang")
    assert job.finish() == 111

    healthy, hung = job.output.split("about to hang")
    assert re.search(r"incident .*waiting.*rank 0", healthy)
    assert "critical" not in healthy
    [page] = hung.split("ncclwatch: critical incident")[1:]
    assert re.findall(r"^CULPRIT +(rank \d on gpu-\d)", page, re.MULTILINE) == ["rank 1 on gpu-1"]
    assert re.search(r"^WHERE .*steps.py:\d+", page, re.MULTILINE)
    assert re.search(r"tasks? 0(-1)?: Exited with exit code 111", hung)
    assert re.search(r"tasks? (0-)?1: Exited with exit code 111", hung)
    assert [each.culprits for each in hosts.incidents("critical")] == [[1], [1]]
    assert_nothing_is_left(hosts)


def test_a_hang_after_an_elastic_restart_is_named_and_scancel_leaves_nothing(cluster):
    hosts, srun = cluster
    torchrun = "torchrun --nnodes 2 --max-restarts 3 --rdzv-backend c10d --rdzv-endpoint gpu-0:29400"
    # With torchrun's shared store, a restarted rank may read the NCCL id of the first attempt.
    own_store = "--export=ALL,TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
    job = srun(own_store, "ncclwatch", "run", *TIMERS, "--", *torchrun.split(), "steps.py", "crash")
    wait_for_output(
        job, r"about to hang(?s:.*)critical incident (?s:.*)^CULPRIT +rank 1 on gpu-1(?s:.*)host_stuck"
    )
    assert (hosts.home / "crashed").exists()
    hosts[0].run("scancel", "--user=alice")
    job.finish()
    wait_for(lambda: not any(host.pids("ncclwatchd") for host in hosts), "the daemons to end")
    assert "alone" not in job.output.split("CANCELLED")[0]
    assert_nothing_is_left(hosts)
