"""Stands between slurmyard and a machine, in place of ssh or nsenter, and fails one step.

Usage: relay.py FOLDER PROGRAM ARGUMENT...

FOLDER has `fault.json`, which names the step and the fault, and gets the list of steps seen. A step
is MACHINE/WHAT.N: the Nth request of that kind to that machine, whatever other machines are doing.
Only the first two rounds of a wait count, so that its length does not rename the steps after it.
"""

import fcntl
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any, NoReturn

import disk

READY = b"slurmyard: ready\n"
IO_ERROR = "Input/output error"
# Less than any backup.
BYTES_BEFORE_CUT = 2000
# The most requests in one round of a wait.
LONGEST_ROUND = 4


def command_name(argv: list[str]) -> str:
    """The program and its first plain words, without ids and paths, which change between runs."""
    program, words = Path(argv[0]).name, argv[1:]
    if program in ("sh", "bash"):
        script = re.sub(r"(?m)^\s*(#|set -).*$", "", max(words, key=len))
        return "-".join([program, *re.findall(r"\b[a-z]{2,}\b", script)[:2]])
    return "-".join([program, *[it for it in words if re.fullmatch("[a-z][a-z-]*", it)][:2]])


def request_name(request: str | dict[str, Any]) -> str:
    kind, body = (request, None) if isinstance(request, str) else next(iter(request.items()))
    if kind == "Run" and body:
        return command_name(body["argv"])
    if kind in ("Apply", "Teardown") and body:
        kind += (body if isinstance(body, str) else next(iter(body))).capitalize()
    return re.sub("(?<=.)([A-Z])", r"-\1", kind).lower()


def is_polling(requests: list[str]) -> bool:
    """Whether the last request belongs to the third or a later round of a wait."""
    rounds = ((requests[-2 * size - 1 :], size) for size in range(1, LONGEST_ROUND + 1))
    return any(len(last) > 2 * size and last[size:] == last[:-size] for last, size in rounds)


def destination(command: list[str]) -> tuple[str, list[str]] | None:
    """The machine and what is to run there, unless this call reaches no machine."""
    if "--" not in command:
        return None
    options, rest = command[: command.index("--")], command[command.index("--") + 1 :]
    if "--cgroup" in options:
        leader = options[options.index("--target") + 1]
        return Path(f"/proc/{leader}/root/etc/hostname").read_text().strip(), rest
    if "-T" not in options:
        return None
    # A cloud's host is reached by its address, and known by the alias CLUSTER-HOST.
    aliases = [it.rpartition("-")[2] for it in options if it.startswith("-oHostKeyAlias=")]
    words = shlex.split(rest[1])
    return [*aliases, rest[0]][0], words[words.index("-c") + 3 :]


def hang_up() -> NoReturn:
    """Ends as ssh does. The machine sees its input close."""
    os.write(2, b"client_loop: send disconnect: Broken pipe\n")
    os._exit(255)


class Relay:
    def __init__(self, folder: Path, machine: str, command: list[str]) -> None:
        self.folder, self.machine, self.command = folder, machine, command
        self.wanted = json.loads((folder / "fault.json").read_text())
        self.is_ready = False
        self.lost_reply: int | None = None
        self.output = threading.Lock()

    def fault_at(self, what: str, request: object = None) -> str | None:
        """Records a step, and says which fault the caller is to cause."""
        digest = hashlib.sha256(repr((what, request)).encode()).hexdigest()
        with (self.folder / f"{self.machine}.requests").open("a+") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            log.seek(0)
            earlier = [line.split() for line in log]
            if is_polling([*(fields[0] for fields in earlier), digest]):
                log.write(f"{digest}\n")
                return None
            number = 1 + sum(fields[1:] == [what] for fields in earlier)
            log.write(f"{digest} {what}\n")
        step = f"{self.machine}/{what}.{number}"
        with (self.folder / "steps").open("a") as steps:
            steps.write(step + "\n")
        if step != self.wanted["step"]:
            return None
        if self.wanted["fault"] == "full-disk":
            disk.fill(Path(self.wanted["disk"]))
            return None
        return str(self.wanted["fault"])

    def single_command(self, what: str) -> NoReturn:
        match self.fault_at(what):
            case "error":
                sys.exit(IO_ERROR)
            case "cut":
                start = sys.stdin.buffer.read(BYTES_BEFORE_CUT)
                ran = subprocess.run(
                    self.command, input=start, stdout=subprocess.PIPE, close_fds=False
                )
                self.reply(ran.stdout[:BYTES_BEFORE_CUT])
                hang_up()
            case "lost-reply":
                subprocess.run(self.command, close_fds=False)
                hang_up()
        os.execv(self.command[0], self.command)

    def session(self) -> NoReturn:
        fault = self.fault_at("connect")
        if fault == "error":
            os.write(2, f"{IO_ERROR}\n".encode())
            os._exit(255)
        # A sandbox's machine is given the binary as an open file.
        child = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, close_fds=False
        )
        assert child.stdin and child.stdout
        if fault == "cut":
            hang_up()
        threading.Thread(target=self.pass_requests, args=[child.stdin], daemon=True).start()
        for line in child.stdout:
            if line == READY:
                self.is_ready = True
                if fault == "lost-reply":
                    hang_up()
            elif self.lost_reply is not None and line.startswith(b"["):
                number, reply = json.loads(line)
                if number == self.lost_reply and "Progress" not in reply:
                    hang_up()
            self.reply(line)
        os._exit(child.wait() & 255)

    def pass_requests(self, machine: IO[bytes]) -> None:
        pending = b""
        while chunk := os.read(0, 1 << 20):
            if not self.is_ready:
                # This is the binary, which the machine has asked for.
                machine.write(chunk)
                machine.flush()
                continue
            *lines, pending = (pending + chunk).split(b"\n")
            for line in lines:
                self.pass_request(line + b"\n", machine)
        machine.close()

    def pass_request(self, line: bytes, machine: IO[bytes]) -> None:
        fault = None
        if line.strip():
            number, request = json.loads(line)
            fault = self.fault_at(request_name(request), request)
        if fault == "error":
            # A program's failure is its exit code, which a caller could overlook.
            exited = {"Done": {"code": 1, "stdout": "", "stderr": IO_ERROR}}
            is_program = isinstance(request, dict) and "Run" in request
            reply = exited if is_program else {"Failed": IO_ERROR}
            self.reply(json.dumps([number, reply]).encode() + b"\n")
            return
        if fault in ("cut", "lost-reply"):
            self.lost_reply = number
        machine.write(line)
        machine.flush()
        if fault == "cut":
            # Long enough for the step to begin.
            time.sleep(0.02)
            hang_up()

    def reply(self, data: bytes) -> None:
        with self.output:
            try:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                os._exit(255)


def main() -> NoReturn:
    folder, command = Path(sys.argv[1]), sys.argv[2:]
    found = destination(command)
    if not found:
        os.execv(command[0], command)
    machine, argv = found
    relay = Relay(folder, machine, command)
    if " ".join(argv).endswith("internal serve"):
        relay.session()
    relay.single_command(command_name(argv))


if __name__ == "__main__":
    main()
