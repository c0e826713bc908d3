"""Fails each remote step of up, down, backup, restore and rotate in turn, on real clusters.

After each fault a second run must finish, and every job, home, usage record and secret must be
intact. A point is PROVIDER/COMMAND/MACHINE/STEP.N/FAULT, as in sandbox/up/ctl/apply-control.1/cut.

  error       the step is not done, and fails: a program exits with 1
  cut         the connection ends just after the step has begun
  lost-reply  the step is done, and the connection ends before its reply
  full-disk   every machine's disk is full from this step until the command ends, or for 20 s

A rehearsal also has points such as rehearsal/down/cloud/instances.delete/error, at which every
call of that method of Compute Engine's fails, or loses its reply.

The steps are found by running each command once without a fault. A step of a wait may not come
again, and its point is then reported as not reached.
"""

import argparse
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from checker import Checker, sabotage
from cluster import PROVIDERS, Cluster, Failure, Fault, Ran
from commands import COMMANDS

FAULTS = ("error", "cut", "lost-reply", "full-disk")


@dataclass(frozen=True)
class Point:
    provider: str
    command: str
    fault: Fault

    @staticmethod
    def parse(name: str) -> "Point":
        provider, command, machine, step, kind = name.split("/")
        fault = Fault(f"{machine}/{step}", kind)
        is_known = provider in PROVIDERS and command in COMMANDS and kind in FAULTS
        if not is_known or not fault.is_possible():
            raise ValueError(name)
        return Point(provider, command, fault)

    def __str__(self) -> str:
        return f"{self.provider}/{self.command}/{self.fault.step}/{self.fault.kind}"


class Bench:
    """One provider's cluster, which serves every point until one of them damages it."""

    def __init__(self, binary: Path, provider: str) -> None:
        self.binary, self.provider = binary, provider
        self.cluster: Cluster | None = None
        self.checker: Checker | None = None
        self.faulted: Ran | None = None
        self.steps: list[str] = []

    def ready(self) -> Checker:
        if not self.checker:
            self.cluster = Cluster(self.binary, self.provider)
            self.cluster.create()
            self.checker = Checker(self.cluster)
        return self.checker

    def discard(self) -> None:
        cluster, self.cluster, self.checker = self.cluster, None, None
        if cluster:
            cluster.delete()

    def run(self, command: str, fault: Fault | None) -> None:
        checker = self.ready()
        self.faulted, self.steps = None, []
        checker.add_usage()

        def attempt(args: str) -> Ran:
            self.faulted, self.steps = checker.cluster.run_relayed(args, fault)
            if self.faulted.code not in ((0, 1) if fault else (0,)):
                raise Failure(f"`{args}` exited with {self.faulted.code}:\n{self.faulted.said}")
            return self.faulted

        COMMANDS[command](checker.cluster, checker, attempt)

    def points(self, command: str, faults: Sequence[str]) -> list[Point]:
        self.run(command, None)
        every = (Fault(step, kind) for step in sorted(self.steps) for kind in faults)
        return [Point(self.provider, command, fault) for fault in every if fault.is_possible()]

    def try_point(self, point: Point, pauses: bool) -> str:
        self.ready()
        start = time.monotonic()
        try:
            self.run(point.command, point.fault)
        except Failure as failure:
            print(f"FAILED       {point}\n{indent(str(failure), '    ')}")
            if self.faulted:
                said = indent(self.faulted.said, "      ")
                print(f"    With the fault, the command exited with {self.faulted.code}:\n{said}")
            if pauses and self.cluster:
                input(f"The cluster is in {self.cluster.folder}. Press Enter to delete it.\n")
            self.discard()
            return "failed"
        outcome = "passed" if point.fault.step in self.steps else "not reached"
        code = self.faulted and self.faulted.code
        print(f"{outcome:12} {point} (exit {code}, {time.monotonic() - start:.0f} s)")
        return outcome


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/sweep", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("points", nargs="*", type=Point.parse, metavar="POINT", help="run only these points")
    add("--binary", type=Path, required=True, help="the build to test; by default this checkout's")
    add("--provider", action="append", choices=PROVIDERS)
    add("--command", action="append", choices=COMMANDS)
    add("--fault", action="append", choices=FAULTS)
    add("--stride", type=int, default=1, metavar="N", help="run every Nth point; N should be odd")
    add("--offset", type=int, default=0, metavar="N", help="start the stride at this point")
    add("--list", action="store_true", help="list and count the points, and run none")
    add("--pause", action="store_true", help="after a failure, keep the cluster until Enter")
    add("--sabotage", action="store_true", help="finally, prove that the checker notices losses")
    given = parser.parse_args()
    if not 0 <= given.offset < given.stride:
        parser.error("--stride must be at least 1, and --offset less than --stride")
    return given


def sweep(bench: Bench, given: argparse.Namespace, tally: Counter[str]) -> None:
    for command in given.command or COMMANDS:
        if given.points:
            points = [
                it for it in given.points if (it.provider, it.command) == (bench.provider, command)
            ]
        else:
            points = bench.points(command, given.fault or FAULTS)
            print(f"{bench.provider}/{command} has {len(points)} points")
        for point in points:
            is_due = tally["points"] % given.stride == given.offset
            tally["points"] += 1
            if is_due and given.list:
                print(point)
            elif is_due:
                tally[bench.try_point(point, given.pause)] += 1
    if given.sabotage:
        sabotage(bench.ready())
        print(f"On {bench.provider}, the checker noticed every loss")


def main() -> int:
    given, tally = arguments(), Counter[str]()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    named = dict.fromkeys(point.provider for point in given.points)
    try:
        for provider in given.provider or named or PROVIDERS:
            bench = Bench(given.binary.resolve(), provider)
            try:
                sweep(bench, given, tally)
            finally:
                bench.discard()
    except Failure as failure:
        sys.exit(f"FAILED without a fault: {failure}")
    except KeyboardInterrupt:
        sys.exit("The sweep was interrupted")
    finally:
        ran = tally["passed"] + tally["failed"]
        print(
            f"{tally['points']} points: {ran} ran, {tally['failed']} failed, "
            f"{tally['not reached']} not reached"
        )
    # A point that was asked for by name proves nothing unless it is reached.
    return 1 if tally["failed"] or (given.points and tally["not reached"]) else 0


if __name__ == "__main__":
    sys.exit(main())
