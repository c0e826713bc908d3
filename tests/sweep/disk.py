"""The disk that all of a swept cluster's machines are on: a tmpfs, which can be full at once."""

import os
import subprocess
from pathlib import Path

SIZE = 8 << 30


def mount(path: Path) -> None:
    path.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={SIZE},mode=755", "tmpfs", path], check=True
    )


def unmount(path: Path) -> None:
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(path: Path) -> None:
    """Shrinks the disk to what is in use, so that the kernel refuses writes that need room."""
    # The kernel refuses a size that a machine has outgrown meanwhile.
    for _ in range(100):
        found = os.statvfs(path)
        if resize(path, (found.f_blocks - found.f_bfree) * found.f_frsize):
            return
    raise OSError(f"can't fill {path}")


def is_filled(path: Path) -> bool:
    found = os.statvfs(path)
    return found.f_blocks * found.f_frsize < SIZE


def make_room(path: Path) -> None:
    if not resize(path, SIZE):
        raise OSError(f"can't grow {path}")


def resize(path: Path, size: int) -> bool:
    remount = ["mount", "--options-mode=ignore", "-o", f"remount,size={size}", str(path)]
    return subprocess.run(remount, capture_output=True).returncode == 0
