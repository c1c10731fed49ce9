"""What `ncclwatch doctor` runs in the user's interpreter: `probe.py TASK [ARGUMENT...]`.

It reports facts and judges nothing. It must run on Python 3.6, and with PyTorch of any age or none.
"""

import contextlib
import ctypes
import glob
import importlib
import json
import os
import platform
import subprocess
import sys
import time
import traceback
import uuid
import warnings
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

SCRATCH = os.path.dirname(os.path.abspath(__file__))
# The first is as small as DistributedDataParallel's first. The last is timed, on warm connections.
ELEMENTS = (1, 1 << 18, 1 << 18)
IDLE_GPU_BYTES = 200 << 20  # less than a CUDA context takes
SECONDS_TO_BE_SEEN = 10


def say(name: str, *fields: object) -> None:
    """In one write, on a line of its own, since ranks and libraries share the output."""
    texts = (str(field).replace("\t", " ").replace("\n", " ")[:1000] for field in fields)
    os.write(1, "\t".join(["\nncclwatch-fact", name, *texts]).encode("utf-8", "replace") + b"\n")


def load(module: str) -> Any:
    return importlib.import_module(module)


def attempt(question: Callable[..., Any], *arguments: Any) -> Any:
    """None where this build cannot answer."""
    try:
        return question(*arguments)
    except Exception:
        return None


def newest(library: Any, function: str) -> Any:
    names = (function + version for version in ("_v3", "_v2", ""))
    return next(getattr(library, name) for name in names if hasattr(library, name))


# The installation


def nccl_folders() -> Iterator[Tuple[str, str]]:
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        yield folder, "LD_LIBRARY_PATH"
    for name in ("NCCL_HOME", "NCCL_ROOT", "NCCL_ROOT_DIR"):
        if os.environ.get(name):
            yield os.path.join(os.environ[name], "lib"), name
    for folder in sys.path:
        yield os.path.join(folder, "nvidia", "nccl", "lib"), "wheel"
    yield os.path.join(sys.prefix, "lib"), "environment"
    for folder in [
        "/usr/lib64",
        "/usr/local/lib",
        "/usr/local/cuda/lib64",
        *glob.glob("/usr/lib/*-linux-gnu"),
    ]:
        yield folder, "system"


def describe_nccl_copies() -> None:
    for folder, origin in nccl_folders():
        for name in ("libnccl.so.2", "libnccl.so"):
            if os.path.exists(os.path.join(folder, name)):
                say("nccl_copy", os.path.realpath(os.path.join(folder, name)), origin)
    for folder in dict.fromkeys(map(os.path.realpath, sys.path)):
        for wheel in glob.glob(os.path.join(glob.escape(folder), "nvidia_nccl_cu*.dist-info")):
            say("nccl_wheel", os.path.basename(wheel)[: -len(".dist-info")], folder)


def dotted(version: Any) -> str:
    if isinstance(version, int):
        major, rest = divmod(version, 10000 if version >= 10000 else 1000)  # the base changed with 2.9
        version = (major, *divmod(rest, 100))
    return ".".join(map(str, version[:3])) if version else ""


def version_of_loaded(path: str) -> str:
    version = ctypes.c_int()
    ctypes.CDLL(path, os.RTLD_NOLOAD).ncclGetVersion(ctypes.byref(version))
    return dotted(version.value)


def describe_loaded_nccl() -> None:
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {line.rstrip("\n").split(None, 5)[-1] for line in maps}
    for path in sorted(paths):
        if os.path.basename(path).startswith("libnccl.so"):
            say("nccl_loaded", path, attempt(version_of_loaded, path) or "")


def describe_gpus(count: int) -> None:
    """Asks the driver, without making a context: a job may be using these GPUs."""
    driver, device, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuInit(0)
    for index in range(count):
        if driver.cuDeviceGet(ctypes.byref(device), index) != 0:
            return
        name, bus, identity = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceGetPCIBusId(bus, len(bus), device)
        newest(driver, "cuDeviceGetUuid")(identity, device)
        driver.cuDeviceGetAttribute(ctypes.byref(major), 75, device)  # the compute capability
        driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, device)
        ids = f"GPU-{uuid.UUID(bytes=identity.raw)}", bus.value.decode().lower()
        say("gpu", name.value.decode(), *ids, major.value * 10 + minor.value)


def describe_cuda(torch: Any) -> None:
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    say("gpu_count", count, *(complaint.message for complaint in complaints))
    if count:
        say("architectures", *(attempt(lambda: torch.cuda.get_arch_list()) or []))
        attempt(describe_gpus, count)


def survey() -> None:
    say("python", platform.python_version(), sys.executable, platform.system(), platform.machine())
    attempt(describe_nccl_copies)
    torch = load("torch")
    builds = (attempt(lambda: torch.version.cuda), attempt(lambda: torch.version.hip))
    say("torch", torch.__version__, os.path.dirname(torch.__file__), *(build or "" for build in builds))
    dist: Any = attempt(load, "torch.distributed") or getattr(torch, "distributed", None)
    if hasattr(dist, "is_initialized") and hasattr(dist, "is_nccl_available"):
        say("distributed")
    if attempt(lambda: dist.is_nccl_available()):
        attempt(load, "torch.cuda.nccl")
        say("nccl_backend", attempt(lambda: dotted(torch.cuda.nccl.version())) or "")
    attempt(describe_loaded_nccl)
    describe_cuda(torch)


def imports(*modules: str) -> None:
    for module in modules:
        load(module)


def spawn() -> None:
    """MKL's numpy leaves a variable in the environment that only a child trips over."""
    orders = [["torch", "numpy"], ["numpy", "torch"]] if attempt(load, "numpy") else [["torch"]]
    children = [subprocess.Popen([sys.executable, __file__, "imports", *order]) for order in orders]
    for order, child in zip(orders, children):
        say("child", ", ".join(order), child.wait())


# Whether a GPU is in use


class Memory(ctypes.Structure):
    """nvmlMemory_v2_t"""

    _fields_ = [("version", ctypes.c_uint)] + [
        (name, ctypes.c_ulonglong) for name in ("total", "reserved", "free", "used")
    ]


def has_processes(nvml: Any, device: Any, kind: str) -> bool:
    function = newest(nvml, f"nvmlDeviceGet{kind}RunningProcesses")
    too_many_for_no_room = 7
    return bool(function(device, ctypes.byref(ctypes.c_uint(0)), None) == too_many_for_no_room)


def used_bytes(nvml: Any, device: Any) -> Optional[int]:
    if hasattr(nvml, "nvmlDeviceGetMemoryInfo_v2"):
        memory = Memory(version=ctypes.sizeof(Memory) | 2 << 24)
        return memory.used if nvml.nvmlDeviceGetMemoryInfo_v2(device, ctypes.byref(memory)) == 0 else None
    total_free_used = (ctypes.c_ulonglong * 3)()
    return total_free_used[2] if nvml.nvmlDeviceGetMemoryInfo(device, total_free_used) == 0 else None


def use_by_nvml(gpu: str) -> Optional[str]:
    nvml, device, display = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.c_int()
    names = (gpu.encode(), gpu.replace("GPU-", "MIG-").encode())
    if nvml.nvmlInit_v2() or all(
        nvml.nvmlDeviceGetHandleByUUID(name, ctypes.byref(device)) for name in names
    ):
        return None
    if has_processes(nvml, device, "Compute"):
        return "a process computes on it"
    # Another container's processes may not be listed, but their memory is. A desktop holds some too.
    used = used_bytes(nvml, device)
    if used is None:
        return None
    nvml.nvmlDeviceGetDisplayActive(device, ctypes.byref(display))
    is_desktop = display.value or has_processes(nvml, device, "Graphics")
    return f"{used >> 20} MiB of its memory are taken" if used > IDLE_GPU_BYTES and not is_desktop else ""


def use_by_open_files() -> str:
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == "/dev/nvidia-uvm" and link.split("/")[2] != str(os.getpid()):
                return f"process {link.split('/')[2]} uses CUDA, and NVML does not say on which GPU"
    return ""


def usage(*gpus: str) -> None:
    uses = [attempt(use_by_nvml, gpu) for gpu in gpus]
    otherwise = use_by_open_files() if None in uses else ""
    say("usage", *(otherwise if use is None else use for use in uses))


# Collectives


@contextlib.contextmanager
def gathered(rank: int, gpus: List[int]) -> Iterator[None]:
    """Keeps the group alive, after AllGathers whose values are checked."""
    torch, dist = load("torch"), load("torch.distributed")
    say("stage", rank, "cuda")
    torch.set_num_threads(1)
    torch.cuda.set_device(gpus[rank])
    torch.zeros(1).cuda()
    say("stage", rank, "nccl")
    # A file, because PyTorch's TCP store listens on every address.
    dist.init_process_group("nccl", init_method=f"file://{SCRATCH}/store", rank=rank, world_size=len(gpus))
    for count in ELEMENTS:
        shares = [torch.arange(count, dtype=torch.int32) + (peer + 1) * count for peer in range(len(gpus))]
        own, received = shares[rank].cuda(), [torch.zeros_like(share).cuda() for share in shares]
        start = time.monotonic()
        work = dist.all_gather(received, own, async_op=True)
        say("stage", rank, "launched")
        work.wait()
        torch.cuda.synchronize()
        seconds = time.monotonic() - start
        say("stage", rank, "nccl")
        if not all(torch.equal(got.cpu(), share) for got, share in zip(received, shares)):
            say("wrong_values", rank)
            raise RuntimeError("the AllGather delivered wrong values")
    say("gathered", rank, round(seconds * 1e6), own.element_size() * count)
    yield
    say("stage", rank, "leaving")
    dist.destroy_process_group()


def run_rank(rank: int, gpus: List[int]) -> None:
    with gathered(rank, gpus):
        pass


def all_gather(*gpus: str) -> None:
    """Imports once and then forks, which is safe as long as nothing has touched CUDA."""
    load("torch.distributed")
    for rank in range(len(gpus)):
        say("stage", rank, "cuda")
        if os.fork() == 0:
            run_and_exit(run_rank, rank, [int(gpu) for gpu in gpus])
    for _ in gpus:
        status = os.wait()[1]
        if status != 0:
            if os.WIFSIGNALED(status):
                print(f"A rank died of signal {os.WTERMSIG(status)}", flush=True)
            os._exit(1)


def ask_ncclwatch(program: str, *arguments: str) -> Any:
    command = [program, *arguments, "--json", "--socket", os.environ["NCCLWATCH_SOCKET"]]
    return json.loads(subprocess.check_output(command).decode())


def own_status(program: str) -> Optional[Dict[str, Any]]:
    jobs = ask_ncclwatch(program, "status")["jobs"]
    ranks = [rank for job in jobs if job["id"] == os.environ["NCCLWATCH_JOB"] for rank in job["ranks"]]
    return next((rank for rank in ranks if rank["issued_seq"] > 0), None)


def watched(program: str, gpu: str) -> None:
    """Runs under `ncclwatch run`, and asks the daemon what it sees of this process."""
    with gathered(0, [int(gpu)]):
        end = time.monotonic() + SECONDS_TO_BE_SEEN
        status = own_status(program)
        while not status and time.monotonic() < end:
            time.sleep(0.1)
            status = own_status(program)
        if not status:
            say("unseen")
            return
        say("seen", status["tracking"])
        (dump,) = ask_ncclwatch(program, "dump", os.environ["NCCLWATCH_JOB"], "--dump-dir", SCRATCH)
        with open(os.path.join(dump["path"], "incident.json"), encoding="utf-8") as file:
            incident = json.load(file)
        evidence = incident["ranks"][0].get("evidence") or {}
        say("stacks", len(evidence.get("stacks", [])))
        for gaps in [
            status["not_observed"],
            *(part.get("gaps", []) for part in [evidence, *incident["nodes"]]),
        ]:
            for gap in gaps:
                say("gap", gap["what"], gap["reason"])


def run_and_exit(task: Callable[..., None], *arguments: Any) -> None:
    """Skips the interpreter's clean-up, which is slow with PyTorch and can hang after an NCCL error."""
    code = 0
    try:
        task(*arguments)
    except Exception as error:
        traceback.print_exc()
        say("error", f"{type(error).__name__}: {error}")
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


TASKS: Dict[str, Callable[..., None]] = {
    "survey": survey,
    "imports": imports,
    "spawn": spawn,
    "usage": usage,
    "all_gather": all_gather,
    "watched": watched,
}

if __name__ == "__main__":
    run_and_exit(TASKS[sys.argv[1]], *sys.argv[2:])
