import subprocess

import pytest

from harness.probe import Probe


@pytest.fixture
def probe(processes):
    return Probe(processes).start()


@pytest.fixture
def compile_c(processes):
    """compile_c(name, source, *flags) gives a program, or a library if the name has `.so` in it."""

    def build(name, source, *flags):
        target = processes.folder / name
        shared = ["-shared", "-fPIC"] if ".so" in name else []
        command = ["gcc", "-w", *shared, "-x", "c", "-", "-x", "none", "-o", target, *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return target

    return build
