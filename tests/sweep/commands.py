"""For each swept command: what comes before it, and what must hold after a fault in it."""

import tarfile
from collections.abc import Callable
from pathlib import Path

from checker import ROTATED, Checker
from cluster import Cluster, Failure, Ran

# Runs these arguments with the point's fault.
Attempt = Callable[[str], Ran]


def up(cluster: Cluster, checker: Checker, attempt: Attempt) -> None:
    """Changes slurm.conf, slurmdbd.conf, an account, and a file on every machine."""
    cluster.round += 1
    cluster.write_file()
    checker.expect_round()
    if attempt("up").code == 0:
        checker.check()
    checker.check_files()
    cluster.ok("up")
    checker.check()


def down(cluster: Cluster, checker: Checker, attempt: Attempt) -> None:
    attempt("down")
    checker.check_files()
    cluster.ok("down")
    cluster.ok("up")
    checker.expect_restarted_jobs()
    checker.check()


def backup(cluster: Cluster, checker: Checker, attempt: Attempt) -> None:
    file = cluster.folder / "backup.tar.gz"
    file.unlink(missing_ok=True)
    # A file under the backup's name must be whole, whatever the command said.
    if attempt(f"backup --out {file}").code == 0 or file.exists():
        checker.check_backup(file)
        file.unlink()
    cluster.ok(f"backup --out {file}")
    checker.check_backup(file)
    checker.check()


def restore(cluster: Cluster, checker: Checker, attempt: Attempt) -> None:
    """Restores over the live cluster, which has a newer job and a newer account."""
    file = cluster.folder / "backup.tar.gz"
    file.unlink(missing_ok=True)
    cluster.ok(f"backup --out {file}")
    newer = f"newer-{file.stat().st_mtime_ns}"
    cluster.on("ctl", f"runuser -u u1 -- sbatch --hold -J newer --wrap 'echo {newer}'")
    cluster.on("ctl", "sacctmgr -i add account newer")
    if attempt(f"restore {file}").code == 0:
        checker.check()
    checker.check_files()
    cluster.ok(f"restore {file}")
    checker.check()
    if cluster.on("ctl", "sacctmgr -nP show account newer"):
        raise Failure("the accounting is not the backup's: it still has the newer account")
    copies = Path(f"/proc/{cluster.init_of('ctl')}/root/var/backups/slurmyard-before-restore")
    if not any(has_script(copy, newer) for copy in copies.glob("*.tar.gz")):
        raise Failure("the job that was newer than the backup is in no safety copy")
    cluster.on("ctl", "rm /var/backups/slurmyard-before-restore/*.tar.gz")


def has_script(backup: Path, text: str) -> bool:
    with tarfile.open(backup) as archive:
        scripts = (archive.extractfile(it) for it in archive if it.name.endswith("/script"))
        return any(script and text.encode() in script.read() for script in scripts)


def rotate(cluster: Cluster, checker: Checker, attempt: Attempt) -> None:
    code = attempt("rotate").code
    rotated = checker.expect_rotated_secrets()
    if rotated != len(ROTATED) and (code == 0 or rotated):
        raise Failure(f"`rotate` exited with {code}, and replaced {rotated} secrets")
    checker.check_files()
    if code != 0:
        # The manual says that this finishes a rotation that was cut short.
        cluster.ok("up")
    checker.check()
    cluster.ok("rotate")
    if checker.expect_rotated_secrets() != len(ROTATED):
        raise Failure("the second `rotate` kept a secret")
    checker.check()


COMMANDS = {it.__name__: it for it in (up, down, backup, restore, rotate)}
