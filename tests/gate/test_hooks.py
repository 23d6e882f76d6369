"""The hook and the Action as they are published, but with the cnnspec that is installed already."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(sys.executable).parent
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
WORKFLOW = re.search(r"```yaml title=models.yml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]


def test_pre_commit_blocks_a_break_and_passes_its_fix(git, write, edit, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PATH", f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path_factory.mktemp("pre-commit")))
    hooks = [hook | {"language": "system"} for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())]
    write(".pre-commit-config.yaml", json.dumps({"repos": [{"repo": "local", "hooks": hooks[:1]}]}))
    git("add", ".")
    git("commit", "-m", "Add the hook")
    subprocess.run([sys.executable, "-m", "pre_commit", "install"], check=True, capture_output=True)

    def blocked():
        result = git("commit", "-am", "Change", check=False)
        return result.stdout if result.returncode else ""

    edit("lib/blocks.cnn", "3)", "5)")
    assert "error[shape-mismatch]" in blocked()
    git("rm", "-f", "lib/blocks.cnn")
    assert "error[bad-import]" in blocked()
    git("restore", "--staged", "--worktree", "lib")
    edit("models/net.cnn", "width=8", "width=16")
    assert "error[over-budget]" in blocked()
    edit("models/net.cnn", "flatten", "maxpool(2) flatten")
    assert not blocked()


def test_no_input_is_expanded_into_a_script():
    scripts = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    assert len(scripts) == 2
    assert not any("${{" in script for script in scripts)


def test_the_action_in_a_shallow_clone(git, edit, monkeypatch, tmp_path, tmp_path_factory):
    runner = tmp_path_factory.mktemp("runner")
    (runner / "cnnspec").mkdir()
    (runner / "cnnspec/bin").symlink_to(SCRIPTS)
    base = git("rev-parse", "HEAD").stdout.strip()
    git("mv", "models", "my $(models)")
    edit("my $(models)/net.cnn", "fc(10)", "fc(11)")
    git("commit", "-am", "Grow")
    git("clone", "--depth=1", tmp_path.as_uri(), runner / "clone")
    monkeypatch.chdir(runner / "clone")
    step = ACTION["runs"]["steps"][-1]

    def run(**inputs):
        given = {name: about["default"] for name, about in ACTION["inputs"].items()} | inputs
        variables = {name: given[re.search(r"inputs\.(\S+)", value)[1]] for name, value in step["env"].items()}
        variables |= {"RUNNER_TEMP": runner, "GITHUB_OUTPUT": runner / "out", "GITHUB_STEP_SUMMARY": runner / "summary"}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)

    result = run(base=base, paths="my $(models)\nlib\n", **{"max-growth": "macs=50%\nparams=5%"})
    assert result.returncode == 1
    assert "may grow by at most 5%" in (runner / "summary").read_text()
    assert run(base=base).returncode == 0
    result = run(base="", budgets="params <= 1K", sarif="out.sarif")
    assert result.returncode == 1
    assert result.stdout.startswith("::error title=cnnspec (over-budget),file=my $(models)/net.cnn")
    assert len(json.loads(Path("out.sarif").read_text())["runs"][0]["results"]) == 1


def test_the_example_workflow_uses_only_what_the_action_has():
    (step,) = [step for step in yaml.safe_load(WORKFLOW)["jobs"]["cnnspec"]["steps"] if step.get("id") == "cnnspec"]
    assert step["with"].keys() <= ACTION["inputs"].keys()
    assert set(re.findall(r"cnnspec\.outputs\.(\w+)", WORKFLOW)) == ACTION["outputs"].keys()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_passes_the_example_workflow():
    result = subprocess.run(["actionlint", "-"], input=WORKFLOW, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
