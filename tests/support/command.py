"""The command line, as users call it."""

import json
import os
import subprocess
import sys


def betastream(*arguments, stdin="", status=0, environment=None, timeout=120):
    clean = {name: text for name, text in os.environ.items() if not name.startswith("BETASTREAM_")}
    done = subprocess.run(
        [sys.executable, "-m", "stream", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
        env=clean | {"COLUMNS": "200"} | (environment or {}),
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def refusal(*arguments, **options):
    """The one line with which the command fails."""
    (line,) = betastream(*arguments, status=1, **options).stderr.splitlines()
    return line


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


class Commands:
    """For a class with `redis` and `namespace`."""

    def environment(self):
        return {"BETASTREAM_REDIS": self.redis, "BETASTREAM_NAMESPACE": self.namespace}

    def cli(self, *arguments, **options):
        return betastream(*arguments, environment=self.environment(), **options)

    def refusal(self, *arguments, **options):
        return refusal(*arguments, environment=self.environment(), **options)

    def json(self, *arguments):
        return json_lines(self.cli(*arguments, "--json").stdout)
