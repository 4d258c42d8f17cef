"""Tests the installed package. `scripts/system-tests wheel` prepares what they need.

The default run directory is a running daemon's, whose clock is UNISONO_TEST_AHEAD_NS ahead.
The current directory holds a run directory in each state that ErrorTest and AdapterTest name.
"""

from __future__ import annotations

import errno
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path

import unisono
from unisono import Clock, SystemInterval, Time

SECOND = 1_000_000_000


def ahead(seconds: float) -> Time:
    now = unisono.now()
    then = now.latest_ns + int(seconds * SECOND)
    return Time(then, then, then, now.timeline)


class ReadTest(unittest.TestCase):
    def test_now_is_the_daemons_time_and_not_the_systems(self) -> None:
        for read in (unisono.now, Clock().now, Clock(Path(os.environ["UNISONO_RUN_DIR"])).now):
            before, now, after = time.time_ns(), read(), time.time_ns()
            self.assertTrue(now.earliest_ns < now.estimate_ns < now.latest_ns, now)
            system_ns = now.estimate_ns - int(os.environ["UNISONO_TEST_AHEAD_NS"])
            self.assertTrue(before - SECOND // 50 < system_ns < after + SECOND // 50, now)

    def test_utc_has_a_timeline_of_its_own_or_names_why_there_is_none(self) -> None:
        before, utc = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW), Clock("adapter").now_utc()
        self.assertTrue(utc.timeline == 0 and before <= utc.latest_ns, utc)
        with self.assertRaisesRegex(unisono.NoUtcError, "chronyd"):
            unisono.now_utc()

    def test_a_time_namespace_does_not_move_the_time(self) -> None:
        # This page maps CLOCK_MONOTONIC_RAW, which a namespace shifts.
        program = "import unisono; print(unisono.Clock('adapter').now().estimate_ns)"
        unshare = ["unshare", "--time", "--monotonic=3600", "--fork"]
        before = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        inside = int(subprocess.check_output([*unshare, sys.executable, "-c", program]))
        self.assertTrue(before < inside < time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW))

    def test_conversions_fall_between_the_reads_around_them(self) -> None:
        clock = Clock()
        before = clock.now()
        time.sleep(0.05)
        stamp, system_ns = clock.stamp(), time.time_ns()
        time.sleep(0.05)
        after = clock.now()
        for converted in (clock.stamp_to_cluster(stamp), clock.system_to_cluster(system_ns)):
            self.assertTrue(before.definitely_before(converted), converted)
            self.assertTrue(after.definitely_after(converted), converted)


class AdapterTest(unittest.TestCase):
    def test_ticks_convert_to_cluster_and_system_time(self) -> None:
        # This page's adapter counts CLOCK_MONOTONIC_RAW, and so does its cluster time.
        clock = Clock("adapter")
        before = time.time_ns()
        ticks = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        after = time.time_ns()
        cluster, system = clock.adapter_to_cluster(ticks), clock.adapter_to_system(ticks, "mlx5_3")
        self.assertEqual(clock.adapter_to_cluster(ticks, device="mlx5_3"), cluster)
        self.assertRaises(unisono.NoAdapterClockError, clock.adapter_to_cluster, ticks, "mlx5_4")
        self.assertTrue(cluster.earliest_ns < ticks < cluster.latest_ns, cluster)
        self.assertTrue(system.earliest_ns < system.estimate_ns < system.latest_ns, system)
        self.assertTrue(system.earliest_ns <= after and before <= system.latest_ns, system)


class WaitTest(unittest.TestCase):
    def test_it_returns_a_read_that_is_definitely_later(self) -> None:
        for wait in (unisono.wait_until_past, Clock().wait_until_past):
            for timeout in (None, 60, 1e300, math.inf):
                commit = ahead(0.06)
                self.assertTrue(wait(commit, timeout=timeout).definitely_after(commit))

    def test_it_times_out_and_not_early(self) -> None:
        for timeout in (0, 0.12):
            began = time.monotonic()
            with self.assertRaises(unisono.TimedOutError) as caught:
                unisono.wait_until_past(ahead(30), timeout)
            self.assertGreaterEqual(time.monotonic() - began, timeout)
            self.assertIsInstance(caught.exception, TimeoutError)

    def test_other_threads_run_and_ctrl_c_ends_it(self) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        commit = ahead(30)
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            unisono.wait_until_past(commit)
        self.assertTrue(unisono.now().definitely_before(commit))

    def test_bad_timeouts_are_refused(self) -> None:
        for timeout in (-1, -math.inf, math.nan):
            with self.assertRaisesRegex(ValueError, "0 or more seconds"):
                unisono.wait_until_past(unisono.now(), timeout)


class ValueTest(unittest.TestCase):
    def test_values_travel_between_processes(self) -> None:
        for value in (unisono.now(), Time(-(2**63), 0, 1, 2**64 - 1), SystemInterval(1, 2, 3)):
            for copy in (pickle.loads(pickle.dumps(value)), eval(repr(value))):
                self.assertEqual({copy}, {value})
        self.assertNotEqual(Time(1, 2, 3, 4), Time(1, 2, 3, 5))

    def test_only_separate_intervals_of_one_timeline_have_an_order(self) -> None:
        first = Time(1, 2, 3, timeline=7)
        self.assertTrue(first.definitely_before(Time(4, 5, 6, 7)))
        self.assertFalse(first.definitely_after(Time(4, 5, 6, 7)))
        self.assertFalse(first.definitely_before(Time(3, 5, 6, 7)))
        self.assertFalse(first.definitely_before(Time(4, 5, 6, 8)))
        with self.assertRaises(TypeError):
            sorted([first, first])  # type: ignore[type-var]

    def test_an_interval_cannot_be_turned_inside_out(self) -> None:
        self.assertRaisesRegex(ValueError, "not an interval", Time, 3, 2, 1, 7)
        self.assertRaisesRegex(ValueError, "not an interval", SystemInterval, 1, 3, 2)
        self.assertRaises(AttributeError, setattr, unisono.now(), "latest_ns", 0)


class ErrorTest(unittest.TestCase):
    def test_each_state_of_a_page_has_its_exception(self) -> None:
        for run_dir, expected, group in (
            ("missing", unisono.NoPageError, unisono.PageError),
            ("truncated", unisono.TruncatedError, unisono.PageError),
            ("foreign", unisono.ForeignError, unisono.PageError),
            ("starting", unisono.NotSynchronizedError, unisono.UnavailableError),
            ("withdrawn", unisono.WithdrawnError, unisono.UnavailableError),
            ("expired", unisono.ExpiredError, unisono.UnavailableError),
        ):
            with self.subTest(run_dir), self.assertRaisesRegex(group, "daemon|`unisono ") as caught:
                Clock(run_dir).now()
            self.assertIs(type(pickle.loads(pickle.dumps(caught.exception))), expected)

    def test_the_systems_refusal_is_an_os_error(self) -> None:
        with self.assertRaisesRegex(unisono.IoError, "foreign/page") as caught:
            Clock("foreign/page")
        self.assertEqual(caught.exception.errno, errno.ENOTDIR)
        self.assertRaises(unisono.IoError, Clock, "nul\0")

    def test_bad_values_are_refused(self) -> None:
        clock = Clock()
        self.assertRaises(unisono.OutOfRangeError, clock.system_to_cluster, 0)
        self.assertRaises(unisono.OutOfRangeError, clock.stamp_to_cluster, 2**64 - 1)
        self.assertRaises(unisono.NoAdapterClockError, clock.adapter_to_cluster, 1)
        self.assertRaises(OverflowError, clock.stamp_to_cluster, -1)
        # Seconds from time.time() must not pass for nanoseconds.
        self.assertRaises(TypeError, clock.system_to_cluster, time.time())
        elsewhere = Time(1, 2, 3, clock.now().timeline ^ 1)
        self.assertRaises(unisono.OtherTimelineError, clock.wait_until_past, elsewhere)
