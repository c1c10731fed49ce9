"""The one-minute form of scripts/soak, and that its check can fail."""

from dataclasses import replace

from soak import gauges, jobs
from soak.run import soak


def test_the_daemon_stays_flat_for_a_minute(processes):
    assert gauges.growth(soak(processes, seconds=60, ranks=64, short_jobs=200), minutes=1) == {}


def test_jobs_that_never_leave_are_noticed(processes):
    def never_leave(daemon, number):
        jobs.start(processes, daemon, f"short{number}", "steady", ranks=1)

    readings = soak(processes, seconds=0, ranks=8, short_jobs=10, play=never_leave)
    assert {"descriptors", "mappings", "series"} <= set(gauges.growth(readings, minutes=0))
    assert 0 < readings[0].heap_blocks < readings[-1].heap_blocks
    assert 0 < readings[0].heap_kib < readings[-1].heap_kib


def growth_of(gauge, values):
    flat = gauges.Reading(9, 9, 9, 9, 9, 9, 9)
    return set(gauges.growth([replace(flat, **{gauge: value}) for value in values], minutes=30))


def test_memory_that_keeps_rising_is_a_leak_and_a_peak_is_none():
    assert growth_of("memory_kib", [size << 10 for size in range(20, 30)]) == {"memory_kib"}
    assert not growth_of("memory_kib", [size << 10 for size in (10, 15, 19, 20, 20, 21, 40, 20, 21, 30)])


def test_a_little_heap_for_each_job_is_a_leak_and_a_heap_that_levels_off_is_none():
    ended = range(100, 1001, 100)
    assert growth_of("heap_blocks", ended) == {"heap_blocks"}
    assert growth_of("heap_kib", [count * 300 // 1024 for count in ended]) == {"heap_kib"}
    assert not growth_of("heap_blocks", (9002, 9968, 9929, 9943, 9950, 9929, 9972, 9930, 9968, 9930))
