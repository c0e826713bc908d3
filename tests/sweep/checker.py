"""Finds out whether a cluster still has everything, without asking slurmyard."""

import hashlib
import json
import tarfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cluster import HERE, MACHINES, Cluster, Failure

Facts = dict[str, str]

MUNGE, DATABASE = "secret secrets.munge_key", "secret database.password"
ROTATED = (MUNGE, DATABASE, "secret secrets.jwt_key")
STARTS = "starts of running jobs"
FAIR_SHARE = "fair-share usage of u2"
RUNNING_JOBS = 2
# Two running and four waiting: an array of three tasks and two components of one job among them.
QUEUE_LINES = 9
# A requeued job takes a while to start again, and a node to come back.
SETTLE_SECONDS = 150
# slurmd drains its node when its disk is full, and leaves it to whoever makes room to resume it.
RESUME_FULL_NODES = """sinfo -hN -o '%N %E' | sed -n 's/ SlurmdSpoolDir is full$//p' |
    xargs -I{} scontrol update NodeName={} State=RESUME"""


def differences(expected: Facts, found: Facts) -> list[str]:
    def describe(key: str) -> str:
        if key not in found:
            return f"{key} is gone"
        if key not in expected:
            return f"{key} has appeared"
        return f"{key} was {expected[key][:60]!r}, and is {found[key][:60]!r}"

    keys = sorted(expected.keys() | found.keys())
    return [describe(key) for key in keys if expected.get(key) != found.get(key)]


def secrets_in(state: bytes) -> Facts:
    generated = json.loads(state)["secrets"]["generated"]
    return {f"secret {name}": value for name, value in generated.items()}


def until_none(problems: Callable[[], list[str]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = problems()
        except Failure as failure:
            found = [str(failure)]
        if not found:
            return
        if time.monotonic() > deadline:
            raise Failure("\n".join(found))
        time.sleep(1)


class Checker:
    """Remembers what a new cluster has. Only a command's documented effects may change that."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.state = cluster.find("cluster/state.json")
        self.homes = {user: cluster.find(f"{user}/work/results") for user in ("u1", "u2")}
        self.expected: Facts = {}
        until_none(self.take_baseline, SETTLE_SECONDS)

    def take_baseline(self) -> list[str]:
        found = self.expected = self.files() | self.live()
        jobs = [value for key, value in found.items() if key.startswith("job ")]
        needs = {
            "every job": len(jobs) == QUEUE_LINES,
            "running jobs": sum(it.endswith("RUNNING") for it in jobs) == RUNNING_JOBS,
            "the jobs' processes": found["processes of running jobs"] == str(RUNNING_JOBS),
            "the jobs' starts": found[STARTS] == str(RUNNING_JOBS),
        }
        return [f"the new cluster lacks {what}: {jobs}" for what, has in needs.items() if not has]

    def add_usage(self) -> None:
        """Runs a job to its end, so that Slurm has usage that it has not saved yet."""
        srun = "runuser -u u2 -- srun -J finished -w n2 sh -c 'echo $SLURM_JOB_ID; sleep 1'"
        record = "usage record " + self.cluster.on("ctl", srun).strip()

        def missing() -> list[str]:
            found = self.live(["ctl"])
            has_grown = int(found[FAIR_SHARE]) > int(self.expected[FAIR_SHARE])
            if "COMPLETED" not in found.get(record, "") or not has_grown:
                return [f"a new job left no usage: {found.get(record)}, {found[FAIR_SHARE]}"]
            self.expected |= {key: found[key] for key in (record, FAIR_SHARE)}
            return []

        until_none(missing, SETTLE_SECONDS)

    def files(self) -> Facts:
        """What is on the disk, whether or not any machine runs."""
        try:
            facts = secrets_in(self.state.read_bytes())
        except (OSError, ValueError) as error:
            facts = {"the state": str(error)}
        for user, file in self.homes.items():
            if file.exists():
                digest = hashlib.sha256(file.read_bytes()).hexdigest()
                facts[f"home of {user}"] = f"{file.stat().st_uid} {digest}"
        return facts

    def live(self, machines: Sequence[str] = MACHINES) -> Facts:
        script = (HERE / "observe.sh").read_text()
        lines = "".join(self.cluster.on(name, script, name) for name in machines).splitlines()
        return {key: value for key, _, value in (line.partition("|") for line in lines)}

    def check_files(self) -> None:
        kept = {k: v for k, v in self.expected.items() if k.startswith(("secret ", "home of "))}
        until_none(lambda: differences(kept, self.files()), 0)

    def problems(self) -> list[str]:
        return differences(self.expected, self.files() | self.live())

    def check(self) -> None:
        """Everything is there, and a user's new job runs."""
        if self.cluster.was_full:
            self.cluster.on("ctl", RESUME_FULL_NODES)
        until_none(self.problems, SETTLE_SECONDS)
        self.cluster.on("ctl", "runuser -u u1 -- srun --immediate=120 -w n2 true")

    def check_backup(self, file: Path) -> None:
        try:
            with tarfile.open(file) as archive:
                opened = ((it.name, archive.extractfile(it)) for it in archive if it.isfile())
                members = {name: content.read() for name, content in opened if content}
        except (OSError, EOFError, tarfile.TarError) as error:
            raise Failure(f"can't read the backup: {error}") from error
        secrets = {k: v for k, v in self.expected.items() if k.startswith("secret ")}
        problems = differences(secrets, secrets_in(members["state.json"]))
        scripts = b"".join(text for name, text in members.items() if name.endswith("/script"))
        for key, script in self.expected.items():
            name = key.removeprefix("script of job ")
            is_queued = f"{name}\0".encode() in members.get("slurmctld/job_state", b"")
            if name != key and not (is_queued and script.encode() in scripts):
                problems.append(f"job {name} is gone")
        records = sum(key.startswith("usage record") for key in self.expected)
        if members.get("accounting.sql", b"").count(b"'finished'") < records:
            problems.append("a usage record is gone")
        if problems:
            raise Failure("in the backup, " + "; ".join(problems))

    def expect_round(self) -> None:
        settings = [key for key in self.expected if key.startswith("setting ")]
        self.expected |= dict.fromkeys(settings, str(self.cluster.round))

    def expect_restarted_jobs(self) -> None:
        self.expected[STARTS] = str(int(self.expected[STARTS]) + RUNNING_JOBS)

    def expect_rotated_secrets(self) -> int:
        """Every machine must now use the secrets in the state. Says how many of them are new."""
        found = self.files()
        new = {
            key: found[key] for key in ROTATED if found.get(key) not in (None, self.expected[key])
        }
        self.expected |= new
        self.expected |= {f"munge key of {name}": self.expected[MUNGE] for name in MACHINES}
        self.expected["database password of slurmdbd"] = self.expected[DATABASE]
        return len(new)


def sabotage(checker: Checker) -> None:
    """Destroys one thing of each kind, and fails unless the checker names each."""
    drop_record = (
        "mariadb slurm_acct_db -e \"DELETE FROM sweep_job_table WHERE job_name='finished'\""
    )
    losses = {
        "script of job held is gone": "scancel --name=held",
        "processes of running jobs was": "scancel --name=running",
        "home of u2 is gone": "rm -r ~u2/work",
        "usage record": drop_record,
        "fair-share usage of u2 was": "sacctmgr -i modify account lab set RawUsage=0",
        "munge key of ctl was": "echo >>/etc/munge/munge.key",
    }
    checker.add_usage()
    checker.check()
    for complaint, script in losses.items():
        checker.cluster.on("ctl", script)

        def unnoticed(complaint: str = complaint, script: str = script) -> list[str]:
            is_named = any(it.startswith(complaint) for it in checker.problems())
            return [] if is_named else [f"the checker did not notice `{script}`"]

        until_none(unnoticed, SETTLE_SECONDS)
