"""Where the build and the test-only tools are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
# For a Python that a test starts, so that it can import what the tests do.
PYTHONPATH = ":".join(str(ROOT / "tests" / folder) for folder in ("support", "system", "tools"))
BUILD = Path(os.environ.get("NCCLWATCH_BUILD", ROOT / "build")).resolve()

DAEMON = BUILD / "bin/ncclwatchd"
CLI = BUILD / "bin/ncclwatch"
AGENT = BUILD / "lib/libncclwatch.so"
SIMULATOR = BUILD / "sim"

# scripts/setup fills this folder.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ncclwatch"
TOOLS = CACHE / "tools/bin"  # promtool and py-spy
ETCD = CACHE / "etcd/usr/bin/etcd"
SLURM = CACHE / "slurm"  # unpacked packages
RPM = CACHE / "rpm"  # unpacked packages
APPTAINER = CACHE / "apptainer"  # a conda environment, in usr/local
ALERTMANAGER = CACHE / "alertmanager/usr"  # an unpacked package
HELM = CACHE / "helm/bin/helm"
PERFETTO = CACHE / "perfetto"  # a conda environment, with its trace processor as WebAssembly
TORCH = CACHE / "torch-newest"  # a virtual environment
OLD_TORCH = CACHE / "torch"  # another, with the NCCL backend that 2.15 replaced
PYTHONS = CACHE / "python"  # conda environments, such as 3.14t
NCCL4PY = CACHE / "wheels/nccl4py"  # its numpy is the one in TORCH
REAL_NCCL = CACHE / "wheels/nccl/nvidia/nccl/lib/libnccl.so.2"
REAL_CUDARTS = {
    12: CACHE / "wheels/cuda12/nvidia/cuda_runtime/lib/libcudart.so.12",
    13: CACHE / "wheels/cuda/nvidia/cu13/lib/libcudart.so.13",
}
