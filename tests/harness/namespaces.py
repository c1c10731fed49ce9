"""Namespaces for a test's own processes, as root or as an ordinary user."""

import os
import subprocess

import pytest


def unshare(*flags):
    """The start of a command that runs as root in new namespaces. Skips the test if they are forbidden."""
    command = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), *flags]
    trial = subprocess.run([*command, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"namespaces are not permitted here: {trial.stderr.strip()}")
    return command
