"""Task folders, and an image for them that is built here from busybox."""

import io
import shutil
import subprocess
import tarfile
from functools import cache

import pytest

from support.toy import toml, write_files

IMAGE = "localhost/metaopt-tests-busybox"
DOCKERFILE = f"FROM {IMAGE}\nWORKDIR /app\nCOPY . /app\n"
needs_podman = pytest.mark.skipif(
    not (shutil.which("podman") and shutil.which("busybox")),
    reason="podman and a static busybox are not installed",
)


def rewarding(check):
    """A test.sh that gives 1 if the shell command `check` succeeds."""
    return f"#!/bin/sh\n{check}\necho $(($? == 0)) > /logs/verifier/reward.txt\n"


def write_task(folder, instruction="Do it.", check="test -e done", files=None, **settings):
    settings["environment"] = {"network_mode": "no-network", **settings.get("environment", {})}
    defaults = {
        "instruction.md": instruction,
        "task.toml": "".join(f"{name} = {toml(table)}\n" for name, table in settings.items()),
        "tests/test.sh": rewarding(check),
    }
    write_files(folder, defaults | (files or {}))
    return folder


@cache
def busybox_image():
    if subprocess.run(["podman", "image", "exists", IMAGE]).returncode == 0:
        return IMAGE
    applets = subprocess.check_output(["busybox", "--list"], text=True).split()
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as files:
        files.add(shutil.which("busybox"), "bin/busybox")
        for name in set(applets) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            files.addfile(link)
    subprocess.run(["podman", "import", "-q", "-", IMAGE], input=archive.getvalue(), check=True)
    return IMAGE
