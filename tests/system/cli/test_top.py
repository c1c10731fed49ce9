"""`ncclwatch top`, in a real terminal and in a pipe."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import wait_for
from harness.cli import User, wait_for_output
from harness.process import children_of
from harness.terminal import Terminal

STUCK = "*: allreduce 1 f32; sync\n0-4: allgather 8 f32; sync\n5: hold; allgather 8 f32\n*: sync; block"
TOP = "ncclwatch top --interval 100ms"
MODES = "#{alternate_on} #{cursor_flag} #{wrap_flag}"


@pytest.fixture
def user(processes, daemon):
    return User(processes, daemon.socket)


def settings_of(terminal):
    return subprocess.check_output(["stty", "-g", "-F", terminal.ask("#{pane_tty}")]), terminal.ask(MODES)


def child_of(terminal):
    [child] = children_of(terminal.ask("#{pane_pid}"))
    return child


def test_it_follows_an_incident_through_any_size_of_terminal(processes, user, daemon, job):
    terminal = Terminal(processes, user)
    terminal.run(TOP)
    terminal.wait_for("^no jobs of yours")
    stuck = job(6, daemon.socket, env={"SLURM_JOB_ID": "48211", "SLURM_JOB_NAME": "漢字" * 20}).play(STUCK)
    screen = terminal.wait_for("^job 48211: critical host_stuck: rank 5 has not called AllGather")
    assert screen.startswith("1 incident, 1 job, 6 ranks on node\n")
    assert f"ncclwatch show {daemon.wait_for_incident()['id']}" in screen
    assert re.search(rf"NOW\n> +5 +{stuck.ranks[5].pid} .* CULPRIT: nothing pending\n", screen)
    assert (
        len(re.findall(r"^ +\d .* started AllGather #2 \(8 x f32\), from rank.py:\d+$", screen, re.MULTILINE))
        == 5
    )
    assert "\x1b[31m" in terminal.screen(colours=True)

    terminal.resize(40, 12)
    screen = terminal.wait_for(r"\A1 incident.*\n(.*\n){10}q quit  j/k scroll  lines 1-10 of \d+\n\Z")
    assert re.search(r"^  RANK +IDLE  NOW\n> +5 .* CULPRIT", screen, re.MULTILINE)
    assert not re.search("^ +4 ", screen, re.MULTILINE)
    terminal.press("Down", "j")
    terminal.wait_for("lines 3-12")
    terminal.press("End")
    terminal.wait_for(r"lines \d+-(\d+) of \1$")
    terminal.press("Home")
    terminal.wait_for("lines 1-10")

    terminal.resize(2, 1)
    terminal.wait_for(r"\A1~\n\Z")
    terminal.resize(110, 24)
    stuck.release()
    assert "CULPRIT" not in terminal.wait_for("^0 incidents, 1 job(?s:.*)^q quit$")


def test_no_color_is_honoured(processes, user):
    terminal = Terminal(processes, user)
    terminal.run(f"NO_COLOR=1 {TOP}")
    terminal.wait_for("^no jobs of yours")
    assert "\x1b" not in terminal.screen(colours=True)


def test_it_outlives_its_daemon(processes, user, daemon):
    terminal = Terminal(processes, user)
    terminal.run(TOP)
    terminal.wait_for("^no jobs of yours")
    daemon.process.terminate()
    daemon.process.finish()
    assert "no jobs" not in terminal.wait_for("^no daemon is running at")
    daemon.start()
    terminal.wait_for("^no jobs of yours")

    daemon.process.send_signal(signal.SIGSTOP)
    terminal.wait_for("this view is out of date")
    terminal.press("q")
    terminal.wait_for(f"{TOP}\nready>$")


@pytest.mark.parametrize(
    ("ending", "code"), [("q", 0), ("C-c", 0), (signal.SIGTERM, 143), (signal.SIGHUP, 129), ("C-z", 148)]
)
def test_it_leaves_the_terminal_as_it_was(processes, ending, code):
    # dash, unlike bash, does not mend a terminal after a program.
    terminal = Terminal(processes, User(processes), shell=("dash", "-i"))
    before = settings_of(terminal)
    terminal.run(TOP)
    terminal.wait_for("^no daemon is running at")
    assert terminal.ask(MODES) == "1 0 0"
    if isinstance(ending, str):
        terminal.press(ending)
    else:
        os.kill(child_of(terminal), ending)
    terminal.wait_for("^ready>$")
    assert settings_of(terminal) == before
    terminal.run("echo code $?")
    terminal.wait_for(f"^code {code}$")
    if ending == "C-z":
        terminal.run("fg")
        terminal.wait_for("^no daemon is running at")
        terminal.press("q")
        terminal.wait_for("^code 148\n(?s:.*)^ready>$")
        assert settings_of(terminal) == before


def test_it_ends_with_its_terminal_even_under_nohup(processes):
    terminal = Terminal(processes, User(processes))
    terminal.run(f"trap '' HUP; {TOP} </dev/null")
    terminal.wait_for("^no daemon is running at")
    top = Path(f"/proc/{child_of(terminal)}/exe")
    terminal.tmux("kill-pane")
    wait_for(lambda: not top.exists(), "top to end")


def test_in_a_pipe_it_prints_plain_text_or_json(user, daemon, job):
    job(2, daemon.socket).play("*: 3x allreduce 1 f32\n*: sync; hold")
    wait_for(lambda: len(re.findall(r" 3 +3 +0 .* nothing pending", user.cli("top").stdout)) == 2)
    once = user.cli("top")
    assert (once.returncode, once.stdout.count(" 1 job, 2 ranks"), "\x1b" in once.stdout) == (0, 1, False)
    assert user.json("top").keys() == user.json("status").keys()

    lines = user.cli("top", "--json", "--count", "3", "--interval", "100ms").stdout.splitlines()
    assert [len(json.loads(line)["jobs"][0]["ranks"]) for line in lines] == [2, 2, 2]
    endless = user.start("top", "--count", "0", "--interval", "100ms")
    wait_for_output(endless, "(2 ranks on node(?s:.*)){2}")
    daemon.process.terminate()
    wait_for_output(endless, "^ncclwatch: no daemon is running")
