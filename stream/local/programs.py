"""Programs from PATH, else from conda-forge or Maven Central into the user's cache folder."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from stream.errors import SetupError

_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>local</groupId><artifactId>jars</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)


def program(name: str, package: str, least_version: int = 0) -> Path:
    """`name` from PATH if it is new enough, else from the conda-forge `package`."""
    if (found := shutil.which(name)) and (not least_version or _major(found) >= least_version):
        return Path(found)
    return packaged(name, package)


def packaged(name: str, package: str) -> Path:
    """`name` from a conda-forge package, such as "redis-server=7.0"."""
    return _cached(package, lambda folder: asyncio.run(_install(package, folder))) / "bin" / name


def java() -> Path:
    return program("java", "openjdk=21", least_version=17)


def jars(*artifacts: str) -> Path:
    """The folder that holds each group:artifact:version and all that it needs to run."""

    def fetch(folder: Path) -> None:
        dependencies = "".join(_DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts)
        (folder / "pom.xml").write_text(_POM.format(dependencies))
        goal = "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=."
        environment = os.environ | {"JAVA_HOME": _java_home()}
        maven = program("mvn", "maven=3"), "--batch-mode", "--quiet", *goal
        done = subprocess.run(maven, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise OSError((done.stdout or done.stderr).strip().partition("\n")[0])

    return _cached(artifacts[0].partition(":")[2], fetch)


def _java_home() -> str:
    shown = _output(java(), "-XshowSettings:properties", "-version")
    return str(re.findall(r"java\.home = (.*)", shown)[0])


def _major(executable: str) -> int:
    version = re.search(r"(\d+)\.\d", _output(executable, "--version"))
    return int(version[1]) if version else 0


def _output(*command: str | Path) -> str:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def _cached(what: str, fill: Callable[[Path], None]) -> Path:
    folder = user_cache_path("betastream", ensure_exists=True) / re.sub(r"[^\w.-]+", "-", what)
    with FileLock(f"{folder}.lock"):
        if not (complete := folder / ".complete").exists():
            print(f"Fetching {what} into {folder}", file=sys.stderr)
            folder.mkdir(exist_ok=True)
            try:
                fill(folder)
            except Exception as error:  # rattler's errors share no base class
                raise SetupError(f"cannot fetch {what}: {' '.join(str(error).split())}") from error
            complete.touch()
    return folder


async def _install(package: str, folder: Path) -> None:
    import rattler

    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=host)
    await rattler.install(records, folder, show_progress=False)
