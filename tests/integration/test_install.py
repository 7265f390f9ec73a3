"""The product, installed outside the checkout with none of its extras."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = sys.executable, "-m", "uv", "--quiet"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_product_runs_its_main_job(rig, tmp_path, source):
    def run(*command, **options):
        return subprocess.run(
            command, cwd=tmp_path, check=True, text=True, stdout=subprocess.PIPE, **options
        ).stdout

    if source == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"betastream @ git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run(*UV, "venv", "--python", sys.executable, "venv")
    run(
        *UV, "pip", "install", "--python", "venv", "--constraint", ROOT / "constraints.txt", package
    )

    program, environment = tmp_path / "venv" / "bin" / "betastream", rig.environment()
    run(program, "send", input="item,reward\na,1\na,1\na,0\n", env=environment)
    run(program, "run", "--until-caught-up", "--port=0", "--gamma=1", env=environment)
    assert "Beta(3, 2)" in run(program, "show", "a", env=environment)
    lacking = subprocess.run([program, "serve"], env=environment, capture_output=True, text=True)
    assert "needs the extra 'serve'" in lacking.stderr
