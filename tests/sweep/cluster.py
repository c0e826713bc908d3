"""A small real cluster on one provider, and the ways to reach it with and without slurmyard."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from string import Template

import disk

HERE = Path(__file__).resolve().parent
MACHINES = ("ctl", "n1", "n2")
# It only keeps a hang from stopping the sweep. The first `up` may have to build an image.
COMMAND_SECONDS = 600
FIRST_UP_SECONDS = 3600
# MariaDB waits for room, so somebody has to make some.
FULL_DISK_SECONDS = 20

# A rehearsal also has a step for each method of the cloud's API, with these faults of simcloud's.
CLOUD = "cloud/"
CLOUD_FAULTS = {"error": ["fail_operation", "refuse"], "lost-reply": ["lose_reply"]}

SMALL = 'cpus = 2\nmemory = "1G"\n'
PROVIDERS = {
    "sandbox": SMALL,
    "ssh": SMALL
    + """
[providers.site]
kind = "ssh"
ssh_config = "ssh.conf"

[hosts.ctl]
roles = ["control"]

[shares.shared]
path = "/shared"
type = "existing"
""",
    "rehearsal": """machine_type = "n2d-standard-4"

[providers.google]
kind = "gce"
project = "some-project"
region = "us-central1"
""",
}


class Failure(Exception):
    """The cluster lost something, or a command that had to succeed did not."""


@dataclass(frozen=True)
class Fault:
    step: str
    kind: str

    def is_in_cloud(self) -> bool:
        return self.step.startswith(CLOUD)

    def is_possible(self) -> bool:
        return not self.is_in_cloud() or self.kind in CLOUD_FAULTS


@dataclass
class Ran:
    code: int
    said: str


class Cluster:
    def __init__(self, binary: Path, provider: str) -> None:
        self.binary, self.provider = binary, provider
        self.folder = Path(tempfile.mkdtemp(prefix="slurmyard-sweep.", dir="/var/tmp"))
        self.disk, self.relay = self.folder / "state", self.folder / "relay"
        self.env = {**os.environ, "SLURMYARD_STATE_DIR": str(self.disk)}
        self.sandbox = {
            "sandbox": self.disk / "sandbox/sweep",
            "ssh": self.disk / "sandbox/site",
            "rehearsal": self.disk / "rehearsal/sandbox/sweep",
        }[provider]
        self.round = 1000
        self.was_full = False
        disk.mount(self.disk)

    def create(self) -> None:
        self.write_file()
        self.write_relay()
        if self.provider == "ssh":
            packages = ",".join((HERE.parent / "slurm-packages").read_text().split())
            bare = ["internal", "bare", "site", ",".join(MACHINES), "--packages", packages]
            with (self.folder / "ssh.conf").open("w") as config:
                subprocess.run(
                    [self.binary, *bare], env=self.env, stdout=config, check=True, timeout=3600
                )
            for name in MACHINES:
                self.on(name, "systemctl is-system-running --wait || true")
        self.ok("up", FIRST_UP_SECONDS)
        self.on("ctl", (HERE / "workload.sh").read_text())

    def delete(self) -> None:
        disk.make_room(self.disk)
        if self.provider == "rehearsal":
            self.ok("internal simcloud discard")
        else:
            (self.folder / "cluster.toml").write_text(f'cluster.name = "{self.sandbox.name}"')
            self.ok("down --purge")
        disk.unmount(self.disk)
        shutil.rmtree(self.folder)

    def write_file(self) -> None:
        homes = "/shared" if self.provider == "ssh" else "/home"
        text = Template((HERE / "cluster.toml").read_text())
        text_now = text.substitute(round=self.round, homes=homes) + PROVIDERS[self.provider]
        (self.folder / "cluster.toml").write_text(text_now)

    def write_relay(self) -> None:
        self.relay.mkdir()
        for program in ("ssh", "nsenter"):
            real = shutil.which(program)
            relay = [sys.executable, "-BS", HERE / "relay.py", self.relay, real]
            (self.relay / program).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, relay))} "$@"')
            (self.relay / program).chmod(0o755)

    def ok(self, args: str, seconds: int = COMMAND_SECONDS) -> str:
        ran = self.run(args, seconds)
        if ran.code != 0:
            raise Failure(f"`{args}` exited with {ran.code}:\n{ran.said}")
        return ran.said

    def run(self, args: str, seconds: int = COMMAND_SECONDS, wrapper: tuple[str, ...] = ()) -> Ran:
        rehearse = ["--rehearse"] if self.provider == "rehearsal" else []
        command = [*wrapper, str(self.binary), "--yes", *rehearse, *args.split()]
        # Not a pipe, which a sandbox's supervisor would hold open.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            try:
                in_time = self.wait(child, seconds)
            finally:
                child.kill()
                child.wait()
                disk.make_room(self.disk)
            output.seek(0)
            said = output.read()
        if not in_time:
            raise Failure(f"`{args}` did not end within {seconds} s:\n{said}")
        return Ran(child.returncode, said)

    def wait(self, child: subprocess.Popen[bytes], seconds: int) -> bool:
        start = last_room = time.monotonic()
        while child.poll() is None:
            time.sleep(0.05)
            now = time.monotonic()
            if not disk.is_filled(self.disk):
                last_room = now
            elif now - last_room > FULL_DISK_SECONDS:
                disk.make_room(self.disk)
            if now - start > seconds:
                return False
        return True

    def run_relayed(self, args: str, fault: Fault | None) -> tuple[Ran, list[str]]:
        """Runs a command through the relay. Also gives the steps that the command took."""
        step, kind = (fault.step, fault.kind) if fault else (None, None)
        self.was_full = kind == "full-disk"
        wanted = {"step": step, "fault": kind, "disk": str(self.disk)}
        (self.relay / "fault.json").write_text(json.dumps(wanted))
        (self.relay / "steps").write_text("")
        for log in self.relay.glob("*.requests"):
            log.unlink()
        # slurmyard looks for nsenter in a fixed PATH. Only this command sees the mount.
        script = 'mount --bind "$0" /usr/local/sbin && PATH=/usr/local/sbin:$PATH exec "$@"'
        wrapper = ("unshare", "--mount", "sh", "-c", script, str(self.relay))
        in_cloud = fault if fault and fault.is_in_cloud() else None
        if in_cloud:
            self.break_cloud(in_cloud)
        start = time.time()
        ran = self.run(args, wrapper=wrapper)
        steps = (self.relay / "steps").read_text().split() + self.cloud_steps(since=start)
        if in_cloud:
            self.ok("internal simcloud fault clear")
        return ran, steps

    def break_cloud(self, fault: Fault) -> None:
        """Every call of the step's method fails, since the provider would retry a single one."""
        method = fault.step.removeprefix(CLOUD)
        for how in CLOUD_FAULTS[fault.kind]:
            calls = json.dumps({"calls": {"method": method, "how": how}}, separators=(",", ":"))
            self.ok(f"internal simcloud fault {calls}")

    def cloud_steps(self, since: float) -> list[str]:
        if self.provider != "rehearsal":
            return []
        # A full disk may have cut a line of the log short.
        calls = re.findall(r'"time_ms":(\d+),"method":"([^"]+)"', self.ok("internal simcloud log"))
        return list({CLOUD + method for time_ms, method in calls if int(time_ms) >= since * 1000})

    def on(self, machine: str, script: str, *args: str) -> str:
        """Runs a script as root in a machine, without slurmyard's help."""
        enter = ["nsenter", "--target", self.init_of(machine), "--mount", "--uts", "--ipc"]
        enter += ["--net", "--pid", "--", "timeout", "300", "bash", "-ec", script, "bash", *args]
        path = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        ran = subprocess.run(
            enter, env=path, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if ran.returncode != 0:
            raise Failure(f"a script on {machine} exited with {ran.returncode}: {ran.stderr}")
        return ran.stdout

    def init_of(self, machine: str) -> str:
        """The process id of a machine's systemd, found by the sandbox's cgroup."""
        mark = hashlib.sha256(bytes(self.sandbox)).hexdigest()[:8]
        # A rehearsal's machine is named after its VM, and has the VM's id.
        its_cgroup = re.compile(f"{mark}.*/machine-(sweep-)?{machine}[-/](?!.*user.slice)")
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "comm").read_text() != "systemd\n":
                    continue
                cgroup = (process / "cgroup").read_text()
            except OSError:
                # The process has ended.
                continue
            if its_cgroup.search(cgroup):
                return process.name
        raise Failure(f"{machine} is not running")

    def find(self, ending: str) -> Path:
        """Where on the disk the machines keep the one file whose path ends so."""
        find = ["find", str(self.sandbox), "-path", f"*/{ending}"]
        (found,) = subprocess.run(find, capture_output=True, text=True).stdout.splitlines()
        return Path(found)
