"""The deployment's files, and the programs that read them."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from filelock import FileLock
from platformdirs import user_cache_path

from stream.local.programs import packaged

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"

_PACKAGES = {
    "docker-compose": "docker-compose",
    "kubectl": "kubernetes-client",
    "prometheus": "prometheus",
}


def path_of(name):
    if name != "promtool":
        return packaged(name, _PACKAGES[name])
    # conda-forge's Prometheus comes without it.
    if not (shutil.which("promtool") or shutil.which("apt-get")):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("promtool is not on PATH, and there is no apt to fetch it with")
    return shutil.which("promtool") or _debian_promtool()


def _debian_promtool():
    """Unpacked, not installed: that needs no root, and starts no service."""
    kept = user_cache_path("betastream", ensure_exists=True) / "promtool"
    with FileLock(f"{kept}.lock"), tempfile.TemporaryDirectory(dir=kept.parent) as folder:
        if not kept.exists():
            apt = "apt-get", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}"
            subprocess.run([*apt, "update"], check=False)  # an unrelated source may be broken
            # Later releases of Debian give it a package of its own.
            if subprocess.run([*apt, "download", "promtool"], cwd=folder).returncode:
                subprocess.run([*apt, "download", "prometheus"], cwd=folder, check=True)
            (package,) = Path(folder).glob("*.deb")
            subprocess.run(["dpkg", "--extract", package, folder], check=True)
            Path(folder, "usr/bin/promtool").rename(kept)
    return kept


def tool(name, *arguments, stdin=None):
    """What the program printed. It must succeed."""
    command = [path_of(name), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_yaml(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def rules():
    return [
        rule for group in read_yaml("prometheus/rules.yml")["groups"] for rule in group["rules"]
    ]


def dashboards():
    files = sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
    return {file.stem: json.loads(file.read_text()) for file in files}
