"""Whatever one user sends to the agents' socket, another's job stays watched. See docs/security.md."""

import json
import mmap
import os
import random
import struct
import threading
import time

import pytest

from harness.cli import wait_for_output
from harness.handmade import (
    CHANNELS,
    COMMUNICATORS,
    RANKS,
    TABLES_AT,
    all_reduce,
    communicator,
    hello,
    image,
    memfd,
    send,
)
from soak import gauges


def refusals(daemon, reason):
    return daemon.total("ncclwatch_refused_agents_total", reason=reason)


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def test_each_bad_hello_is_refused_with_its_cause_and_leaves_nothing(daemon, abuser, assert_still_watches):
    before = descriptors(daemon)
    for packet, memory in [
        (random.Random(1).randbytes(500), []),
        (hello() + bytes(40000), []),
        (hello(), [memfd(image(), seals=0)]),
        (hello(), [memfd(image(), size=1 << 40)]),
        (hello(), [memfd(image()) for _ in range(253)]),
    ]:
        client = abuser.connect()
        send(client, packet, memory)
        assert client.recv(1) == b""
    assert (refusals(daemon, "bad_hello"), refusals(daemon, "bad_memory")) == (2, 3)
    for cause in ("is not an agent's hello", "is over 32 KiB", "at most 16 MiB, sealed against shrinking"):
        wait_for_output(daemon.process, f"process {os.getpid()} of user {abuser.uid}: .*{cause}")
    daemon.wait_for(lambda: descriptors(daemon) <= before)
    assert_still_watches()


def test_ten_thousand_clients_that_never_speak(daemon, stranger, assert_still_watches):
    before = descriptors(daemon)
    clients = [stranger.connect() for _ in range(10_000)]
    assert descriptors(daemon) < before + 64 + 1024 + 16
    assert_still_watches()
    assert {client.recv(1) for client in clients} == {b""}
    assert refusals(daemon, "too_many_connections") + refusals(daemon, "no_hello") == 10_000
    assert daemon.process.output.count("refused the agent") < 30


@pytest.mark.parametrize("packets_before", [0, 1], ids=["as its memory", "left unread"])
def test_a_descriptor_that_will_not_close_holds_nothing_up(daemon, abuser, lingering_socket, packets_before):
    before = descriptors(daemon)
    with lingering_socket() as descriptor:
        client = abuser.connect()
        for _ in range(packets_before):
            send(client, b"garbage")
        send(client, hello(), [descriptor])
    later = abuser.connect()
    send(later, b"garbage")
    assert later.recv(1) == b""
    daemon.wait_for(lambda: descriptors(daemon) <= before)


def test_memory_that_is_scribbled_on_while_it_is_read(daemon, abuser, assert_still_watches):
    sound = image(2, [communicator(), communicator(2, 8, owner=1)], [all_reduce(n + 1) for n in range(16)])
    descriptor = memfd(sound)
    memory, chance, done = mmap.mmap(descriptor, 0), random.Random(1), threading.Event()
    abuser.start_agent(hello(), descriptor)
    daemon.wait_for(lambda: daemon.total("ncclwatch_ranks") == 2)

    def scribble():
        while not done.wait(0.002):
            memory[16:] = sound[16:]
            for _ in range(20):
                word = chance.getrandbits(chance.choice([1, 4, 32, 64]))
                struct.pack_into("Q", memory, 8 * chance.randrange(len(sound) // 8), word)

    scribbler = threading.Thread(target=scribble)
    scribbler.start()
    try:
        ticks = daemon.total("ncclwatch_ticks_total")
        daemon.wait_for(lambda: daemon.total("ncclwatch_ticks_total") > ticks + 20, interval=0.2)
        assert_still_watches()
    finally:
        done.set()
        scribbler.join()


def test_a_claim_to_belong_to_another_users_job(daemon, stranger):
    """Its rank has the job's variables and communicator, and leaves while the job's rank waits."""

    def variables(rank):
        return hello(RANK=rank, WORLD_SIZE=2, MASTER_PORT=29500, SLURM_JOB_ID=48211)

    def ranks_by_user():
        jobs = json.loads(daemon.cli("status", "--json").stdout)["jobs"]
        return {job["uid"]: [rank["rank"] for rank in job["ranks"]] for job in jobs}

    uid, stranger.uid = stranger.uid, 61002
    stranger.start_agent(variables(0), memfd(image(1, [communicator(rank=0)], [all_reduce(1)])))
    stranger.uid = uid
    impostor = stranger.start_agent(variables(1), memfd(image(1, [communicator(rank=1)])))
    daemon.wait_for(lambda: ranks_by_user() == {61002: [0], uid: [1]})
    impostor.kill()
    daemon.wait_for(lambda: ranks_by_user() == {61002: [0]})
    daemon.wait_for_incident()
    assert {incident.kind for incident in daemon.incidents()} == {"unknown"}


@pytest.mark.parametrize(
    ("content", "agents", "cause"),
    [
        (lambda: image(64), 17, "more than 1024 ranks"),
        (
            lambda: image(1, [communicator(n + 1, n) for n in range(2048)]),
            17,
            "more than 32768 communicators",
        ),
        (
            lambda: image(1, [communicator()], [all_reduce(n + 1) for n in range(32768)]),
            40,
            "more than 262144 operations|too much of the daemon's CPU time",
        ),
    ],
    ids=["ranks", "communicators", "operations"],
)
def test_a_user_with_too_much_to_watch(daemon, stranger, assert_still_watches, content, agents, cause):
    memory = memfd(content())
    for _ in range(agents):
        stranger.start_agent(hello(), os.dup(memory))
    os.close(memory)
    wait_for_output(daemon.process, f"of user {stranger.uid}: over_limit.*({cause})")
    assert_still_watches()
    assert gauges.memory_kib(daemon) < 200 << 10

    def status_says_why():
        jobs = json.loads(daemon.cli("status", "--json").stdout)["jobs"]
        gaps = (gap for job in jobs for rank in job["ranks"] for gap in rank["not_observed"])
        return any("its user's jobs" in gap["reason"] for gap in gaps)

    daemon.wait_for(status_says_why, "the gap in the status")


def test_memory_that_only_the_daemon_would_touch(daemon, stranger, assert_still_watches):
    """Each record is on a page of its own, which the kernel allocates for whoever reads it first."""
    sparse = bytearray(image())
    struct.pack_into("4I", sparse, TABLES_AT + 16 * COMMUNICATORS, 4096, 4096, 2048, 2048)
    memories = [memfd(sparse, size=2049 * 4096) for _ in range(64)]
    try:
        for memory in memories:
            stranger.start_agent(hello(), os.dup(memory))
        wait_for_output(daemon.process, "memory that they never wrote")
        assert_still_watches()
        assert sum(os.fstat(memory).st_blocks * 512 for memory in memories) < 280 << 20
    finally:
        for memory in memories:
            os.close(memory)


def test_memory_that_is_refused_costs_the_daemon_no_page(daemon, abuser):
    untouched = memfd(b"", size=4096)
    with open(untouched, "rb"):
        client = abuser.connect()
        send(client, hello(), [os.dup(untouched)])
        assert client.recv(1) == b""
        assert (refusals(daemon, "bad_memory"), os.fstat(untouched).st_blocks) == (1, 0)


@pytest.mark.parametrize(("table", "room"), [(RANKS, 64), (COMMUNICATORS, 4096), (CHANNELS, 32768)])
def test_a_table_has_a_largest_size(daemon, abuser, table, room):
    for capacity in (room, room + 1):
        content = bytearray(image())
        struct.pack_into("4I", content, TABLES_AT + 16 * table, 4096, 8, capacity, 0)
        abuser.start_agent(hello(), memfd(content, size=16 << 20))
    daemon.wait_for(
        lambda: (daemon.total("ncclwatch_connected_agents"), refusals(daemon, "bad_memory")) == (1, 1)
    )


def test_a_hello_keeps_512_variables_and_128_bytes_of_a_name(daemon, abuser):
    variables = {"SLURM_JOB_ID": "i" * 129, "SLURM_JOB_NAME": "n" * 128} | {
        f"NCCL_{n}": n for n in range(511)
    }
    abuser.start_agent(hello(**variables), memfd(image(1, [communicator(size=1, error=3)], [all_reduce(1)])))
    incident = daemon.wait_for_incident()
    assert (incident["job"]["id"], incident["job"]["name"]) == ("i" * 128, "n" * 128)
    assert set(variables) - set(incident["ranks"][0]["environment"]) == {"NCCL_510"}


def test_one_users_ranks_cannot_take_all_the_series(daemon, stranger, assert_still_watches):
    for job in range(8):
        world = [communicator(n + 1, job, size=64, rank=n, owner=n) for n in range(64)]
        stranger.start_agent(hello(SLURM_JOB_ID="9" * 30000), memfd(image(64, world)))
    daemon.wait_for(lambda: daemon.total("ncclwatch_ranks") == 512)
    assert_still_watches()
    assert daemon.total("ncclwatch_unexported_ranks") == 64
    assert len(daemon.scrape()) < 1 << 20


def test_one_users_incidents_are_rationed(daemon, stranger, assert_still_watches):
    began = time.monotonic()
    for job in range(240):
        failed = communicator(comm_id=job, size=1, error=3)
        stranger.start_agent(hello(), memfd(image(1, [failed], [all_reduce(1)])))
    daemon.wait_for(lambda: daemon.total("ncclwatch_incidents_total") >= 190, interval=0.5)
    assert_still_watches()
    daemon.wait_for(lambda: daemon.total("ncclwatch_connected_agents") == 242, "every agent")
    opened = daemon.total("ncclwatch_incidents_total")
    assert opened <= 202 + (time.monotonic() - began) / 2
    daemon.wait_for(
        lambda: daemon.total("ncclwatch_incidents_total") > opened, "a postponed one", interval=0.5
    )
