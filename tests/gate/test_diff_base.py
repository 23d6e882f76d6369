import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def statuses(cli):
    def statuses(*arguments):
        specs = json.loads(cli("diff", "--base", "HEAD", *arguments, "--format", "json").stdout)["specs"]
        return {spec["path"]: spec["status"] for spec in specs}

    return statuses


def test_imports_are_read_at_the_revision_from_any_folder(cli, git, edit, statuses, monkeypatch, tmp_path):
    assert statuses() == {"models/net.cnn": "unchanged"}
    edit("lib/blocks.cnn", "relu", "batchnorm relu")
    assert "+ unit1.batchnorm1: batchnorm" in cli("diff", "--base", "HEAD", "models/net.cnn").stdout
    monkeypatch.chdir("lib")
    assert statuses("../models") == {"../models/net.cnn": "changed"}
    monkeypatch.chdir(tmp_path.parent)
    assert statuses(tmp_path) == {str(tmp_path.resolve() / "models/net.cnn"): "changed"}


def test_new_deleted_and_ignored_specs(cli, git, write, statuses):
    shutil.rmtree("models")
    write("other é.cnn", "model other { input(4) fc(2) }")
    write("build/copy.cnn", "model")
    write(".gitignore", "build")
    assert statuses() == {"models/net.cnn": "deleted", "other é.cnn": "added"}
    assert statuses("models") == {"models/net.cnn": "deleted"}
    for form in ("text", "markdown"):
        assert cli("diff", "--base", "HEAD", "--max-growth", "params=0", "--format", form).exit_code == 0


def test_a_move_does_not_hide_growth(cli, git, edit, statuses):
    Path("models/net.cnn").rename("models/moved.cnn")
    edit("models/moved.cnn", "fc(10)", "fc(11)")
    assert statuses() == {"models/moved.cnn": "changed"}
    edit("models/moved.cnn", "model net", "model moved")
    git("add", ".")
    result = cli("diff", "--base", "HEAD", "models/moved.cnn", "--max-growth", "params=5%")
    assert result.exit_code == 1
    assert "models/net.cnn -> models/moved.cnn: 1 change" in result.stdout


@pytest.mark.parametrize(("old", "new"), [("26, 26", "28, 28"), ("fc(10)", "fc(100)"), ("fc(10)", "fc(10")])
def test_it_blocks_a_break_and_passes_its_fix(cli, git, edit, old, new):
    edit("models/net.cnn", old, new)
    result = cli("diff", "--base", "HEAD", "--format", "markdown")
    assert result.exit_code == 1
    assert "| `models/net.cnn` | FAILS |" in result.stdout
    assert "error[" in result.stdout
    git("commit", "-am", "Break it")
    edit("models/net.cnn", new, old)
    assert cli("diff", "--base", "HEAD", "--max-growth", "params=0").exit_code == 0


def test_a_deleted_library_breaks_its_models(git, statuses):
    git("rm", "lib/blocks.cnn")
    assert statuses() == {"models/net.cnn": "broken"}


def test_links_and_submodules_are_followed_at_the_revision(git, edit, statuses, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    shutil.copy("lib/blocks.cnn", library)
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git("-C", library, *command)
    git("rm", "-r", "lib")
    git("-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    Path("link.cnn").symlink_to("models/net.cnn")
    git("add", ".")
    git("commit", "-m", "Link")
    assert statuses() == {"link.cnn": "unchanged", "models/net.cnn": "unchanged"}
    edit("lib/blocks.cnn", "relu", "tanh")
    assert statuses() == {"link.cnn": "changed", "models/net.cnn": "changed"}


def test_before_the_first_commit_everything_is_new(git, statuses):
    git("update-ref", "-d", "HEAD")
    assert statuses() == {"models/net.cnn": "added"}


def test_wrong_calls(cli, git):
    for arguments, cause in [
        (["--base", "nothing"], "there is no commit `nothing`"),
        (["--base=--all"], "there is no commit"),
        (["--base", "HEAD", "typo"], "typo does not exist"),
        (["--base", "HEAD", "lib"], "no model found"),
        (["--base", "HEAD", ".", ".."], "outside the repository"),
    ]:
        result = cli("diff", *arguments)
        assert result.exit_code == 2
        assert cause in result.stderr
    shutil.rmtree(".git")
    assert cli("diff", "--base", "HEAD").exit_code == 2


def test_markdown_fits_a_comment_with_failures_first(cli, git, write):
    def write_models(extra):
        for index in range(60):
            write(f"m{index}.cnn", f"model m {{ input(4) for i in range(50) {{ {'x' * 50}: fc(1 + i + {extra}) }} }}")

    write_models(0)
    git("add", ".")
    git("commit", "-m", "Add many")
    write_models(100)
    write("z.cnn", 'model z { input(4) fc(1) assert false, "``` <img>" }')
    text = cli("diff", "--base", "HEAD", "--format", "markdown").stdout
    assert len(text) < 65_536
    assert text.splitlines()[4].startswith("| `z.cnn` | FAILS")
    assert "No room for the details of" in text
    assert text.count("\n```diff\n") == text.count("\n```\n")


def test_a_range_is_no_revision(cli, git):
    result = cli("diff", "--base", "main...HEAD")
    assert result.exit_code == 2
    assert "git merge-base" in result.stderr


def test_links_that_dangled_or_lead_outside_do_not_stop_it(cli, git, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "shared.cnn"
    outside.write_text("model shared { input(4) fc(2) }")
    Path("shared.cnn").symlink_to(outside)
    Path("dangling.cnn").symlink_to("gone.cnn")
    git("add", ".")
    git("commit", "-m", "Add links")
    git("rm", "dangling.cnn")
    result = cli("diff", "--base", "HEAD")
    assert (result.exit_code, result.stdout) == (0, "no change to 2 models\n")
