"""Packs the GPU kit, moves it, and runs it on the simulator, so that it works on the day of a real GPU."""

import json
import os
import re
import subprocess
import sys
import tarfile

import pytest

from gpu.kit.checks.mechanisms import judge_markers
from gpu.kit.checks.overhead import compare, judge_step
from gpu.kit.checks.scenarios import assert_one_verdict
from gpu.kit.plan import CHECKS, FULL, SHORT
from harness import paths
from harness.daemon import Incident
from harness.pytorch import PYTHON, simulated_torch_env

pytestmark = pytest.mark.xdist_group("gpu-kit")

PACK = [paths.ROOT / "scripts/gpu-kit", "--no-build"]
NEED_HARDWARE = {"overlap-markers", "overlap-agent", "overhead-operation", "overhead-step"}


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    packed = tmp_path_factory.mktemp("kit") / "packed"
    subprocess.run([*PACK, packed], check=True)
    return packed.rename(packed.with_name("moved"))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """The kit is not told of the simulator: it takes what this PyTorch loads."""
    return os.environ | simulated_torch_env(tmp_path_factory.mktemp("torch")) | {"PYTHON": str(PYTHON)}


@pytest.fixture
def run(kit, machine, processes):
    """Gives the exit code, the output and the JSON."""

    def finished(*arguments, **env):
        process = processes.start([kit / "run", *arguments], "kit", env=machine | env, cwd=processes.folder)
        code = process.wait()  # the kit has its own limit
        return (
            code,
            process.output,
            json.loads((processes.folder / "gpu-kit-results/results.json").read_text()),
        )

    return finished


def statuses(results):
    return {check["name"]: check["status"] for check in results["checks"]}


def test_the_short_form_passes_and_says_that_it_was_simulated(run, processes):
    code, output, results = run("--short")

    assert statuses(results) == {name: "skipped" if name in NEED_HARDWARE else "passed" for name in SHORT}
    assert (code, results["finished"], results["simulated"]) == (0, True, True)
    assert results["machine"]["nccl_path"].startswith(str(paths.SIMULATOR))
    assert not any(check["figures"] for check in results["checks"] if check["status"] == "skipped")
    lines = output.splitlines()
    assert "SIMULATED GPU" in lines[0]
    assert "SIMULATED GPU" in lines[-1]
    assert (processes.folder / "gpu-kit-results/report.txt").read_text() == output
    with tarfile.open(processes.folder / "gpu-kit-results/logs.tar.gz") as archive:
        assert any(re.match(r"logs/torch-ddp-hang/.*/incident\.json", name) for name in archive.getnames())


def test_a_failing_check_names_its_cause_and_the_next_one_runs(run):
    code, output, results = run("memfd-*", "replay-*", NCCLSIM_FAIL="cuStreamWriteValue64_v2")

    assert (code, statuses(results)) == (1, {"memfd-registration": "failed", "replay-counting": "passed"})
    assert "cuStreamWriteValue64_v2 on a memfd returned 801" in output


def test_without_pytorch_it_says_so(run):
    code, output, results = run(PYTHON=sys.executable, PYTHONPATH="")

    assert (code, results["finished"], results["checks"]) == (2, False, [])
    assert "No module named 'torch'" in output


@pytest.mark.parametrize("program", ["bin/ncclwatch", "bin/ncclwatchd", "bin/ncclwatch-unwind"])
def test_a_program_takes_only_glibc_from_the_machine(kit, program):
    listing = subprocess.check_output(["ldd", kit / program], text=True)
    outside = {name for name, path in re.findall(r"(\S+) => (\S+)", listing) if not path.startswith(str(kit))}
    assert outside == {"libc.so.6", "libm.so.6"}


def test_packing_leaves_another_folder_alone(tmp_path):
    (tmp_path / "bin").mkdir()
    result = subprocess.run([*PACK, tmp_path], capture_output=True, text=True, check=False)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [tmp_path / "bin"])
    assert "neither empty nor an earlier kit" in result.stderr


def test_the_full_form_names_only_cases_that_exist():
    assert set(FULL) <= set(CHECKS)


@pytest.mark.parametrize(
    ("with_agent", "status"),
    [
        ([10.010, 10.011, 10.009, 10.010], "passed"),
        ([10.040, 10.041, 10.039, 10.040], "failed"),
        ([10.110, 9.910, 10.060, 9.960], "inconclusive"),
    ],
)
def test_step_time_is_judged_with_its_noise(with_agent, status):
    def with_one_slow_round(processes):
        return [[step, 3 * step, step] for step in processes]

    step = compare(with_one_slow_round([10.000, 10.001, 9.999, 10.000]), with_one_slow_round(with_agent))
    outcome = judge_step({"step_ms": step})
    assert outcome.status == status
    assert outcome.figures["added_percent"] == pytest.approx(0.4 if status == "failed" else 0.1)


@pytest.mark.parametrize(
    ("times", "status"),
    [
        ({"timed_event after": 2.0}, "passed"),
        ({"stream_write before": 2.0}, "failed"),
        ({"untimed_event after": 2.0}, "failed"),
        ({"no marker": 2.0}, "inconclusive"),
        ({"one stream": 1.0}, "inconclusive"),
    ],
)
def test_only_the_agents_own_markers_must_allow_overlap(times, status):
    overlapping = {
        "no marker": 1.0,
        "one stream": 2.0,
        "stream_write before": 1.0,
        "untimed_event after": 1.0,
    }
    assert judge_markers(overlapping | times).status == status


@pytest.mark.parametrize("other", [{"kind": "mismatch"}, {"culprits": [0]}, {"operation": {"seq": 5}}])
def test_a_wrong_verdict_fails_its_case(other, tmp_path):
    expect = {"kind": "host_stuck", "culprits": [1], "operation": {"seq": 4}}
    path = tmp_path / "incident.json"
    path.write_text(json.dumps({"severity": "critical", "verdict": expect | {"summary": ""}}))

    assert_one_verdict([Incident(path)], expect)
    with pytest.raises(AssertionError, match="expected one incident"):
        assert_one_verdict([Incident(path)], expect | other)
