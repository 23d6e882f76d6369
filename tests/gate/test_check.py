import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import cnnspec
from cnnspec.data.weights import save_weights
from cnnspec.gate.discovery import find_specs

PLAIN = "model plain { input(4x4x1) flatten fc(2) }\n"


def test_a_folder_search_passes_over_what_is_hidden_or_installed(write):
    for path in [
        "b.cnn",
        "sub/A.CNN",
        "a.cnn",
        ".git/x.cnn",
        ".#a.cnn",
        "node_modules/x.cnn",
        "any/lib/x.cnn",
        "a.txt",
    ]:
        write(path, PLAIN)
    write("any/pyvenv.cfg", "")
    Path("sub/loop").symlink_to("..")
    os.mkfifo("pipe.cnn")
    assert find_specs([".", "./a.cnn"]) == ["a.cnn", "b.cnn", "sub/A.CNN"]
    assert find_specs([".git", "any", "-", "zoo:mlp"]) == [".git/x.cnn", "any/lib/x.cnn", "-", "zoo:mlp"]


def test_a_folder_passes(cli, project):
    result = cli("check")
    assert result.exit_code == 0
    assert result.stdout == "models/net.cnn: ok, 54,170 params, 102,752 MACs\nchecked 1 model in 2 files: all ok\n"
    assert cli("check", "--quiet").output == ""


def test_standard_input_imports_from_the_working_folder(cli, project):
    result = cli("check", "-", stdin='import "lib/blocks.cnn" model m { input(5x5x1) unit(2) }')
    assert result.stdout == "<stdin>: ok, 20 params, 162 MACs\n"


@pytest.mark.parametrize("form", ["text", "json", "github", "sarif"])
@pytest.mark.parametrize("arguments", [["empty"], ["lib"], [".", "--exclude", "models/"], ["--exclude", "n*.cnn"]])
def test_a_gate_that_finds_no_model_fails(cli, project, arguments, form):
    Path("empty").mkdir()
    result = cli("check", *arguments, "--format", form)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "no model found" in result.stderr


def test_a_missing_file_or_a_broken_link_is_a_wrong_call(cli, project):
    assert cli("check", "models", "nothing.cnn").exit_code == 2
    Path("models/link.cnn").symlink_to("gone.cnn")
    assert "cannot read models/link.cnn" in cli("check", "models").stderr


def test_set_fails_only_if_no_model_has_the_name(cli, project, write):
    write("plain.cnn", PLAIN)
    result = cli("check", "--set", "width=4")
    assert result.exit_code == 0
    assert "27,090 params" in result.stdout
    result = cli("check", "--set", "widht=4")
    assert result.exit_code == 2
    assert "did you mean width?" in result.stderr


@pytest.mark.parametrize("mistake", ["relu(", "rleu", "maxpool(2, strides=2)", "maxpool(99)"])
def test_an_error_in_a_library_is_shown_once(cli, project, write, edit, mistake):
    write("models/other.cnn", Path("models/net.cnn").read_text())
    edit("lib/blocks.cnn", "relu", mistake)
    result = cli("check")
    assert result.exit_code == 1
    assert result.stdout.count("error[") == 1
    assert "models/net.cnn: failed, 1 error\nmodels/other.cnn: failed, 1 error" in result.stdout
    assert cli("check", "--format", "github").stdout.count("::error") == 1
    specs = json.loads(cli("check", "models", "--format", "json").stdout)["specs"]
    assert [len(spec["diagnostics"]) for spec in specs] == [1, 1]


def test_a_budget_from_the_command_line_is_shown_at_each_model(cli, write):
    write("a.cnn", PLAIN)
    write("b.cnn", PLAIN)
    assert cli("check", "--budget", "params <= 34").exit_code == 0
    result = cli("check", "--budget", "params < 34", "--format", "github")
    assert result.exit_code == 1
    assert "file=a.cnn,line=1" in result.stdout
    assert "file=b.cnn,line=1" in result.stdout
    assert cli("check", "--budget", "params").exit_code == 2


def test_weights_that_do_not_fit_exit_1_and_unreadable_ones_2(cli, project, write):
    save_weights("w.safetensors", cnnspec.init_weights(cnnspec.load("models/net.cnn")))
    assert cli("check", "--weights", "w.safetensors").exit_code == 0
    result = cli("check", "--weights", "w.safetensors", "--set", "width=4")
    assert result.exit_code == 1
    assert "unit1.conv1.weight is [8, 1, 3, 3], but the spec needs [4, 1, 3, 3]" in result.stdout
    write("bad.safetensors", "not weights")
    assert cli("check", "--weights", "bad.safetensors").exit_code == 2
    assert cli("check", "--weights", "").exit_code == 2


def test_many_specs_on_several_cores_give_what_one_core_does(cli, project, write, edit, monkeypatch):
    for index in range(210):
        write(f"models/{index}.cnn", Path("models/net.cnn").read_text().replace("fc(10)", f"fc({1 + index % 12})"))
    edit("models/7.cnn", "28x28", "2x2")
    monkeypatch.setattr("cnnspec.gate.parallel.SPECS_A_WORKER", 10**6)

    def spread(*arguments):
        return subprocess.run([sys.executable, "-m", "cnnspec", "check", *arguments], capture_output=True, text=True)

    result = spread()
    assert (result.returncode, result.stdout) == (1, cli("check").stdout)
    result = spread(".", "nothing.cnn")
    assert (result.returncode, result.stderr) == (2, "error: cannot read nothing.cnn: No such file or directory\n")


def test_check_imports_nothing_heavy(project):
    save_weights("w.safetensors", cnnspec.init_weights(cnnspec.load("models/net.cnn")))
    script = """
import sys
from cnnspec.cli import main
for form in ("text", "json", "github", "sarif"):
    try:
        main(["check", "--weights", "w.safetensors", "--format", form])
    except SystemExit as stop:
        assert stop.code == 0
assert not {"numpy", "torch", "rich", "PIL"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_annotations_keep_paths_and_messages_as_text(cli, write, monkeypatch, tmp_path):
    write("sub/a,b:c%\n.cnn", 'model m { input(4) fc(2)\n  assert false, "100%0A ::error::x" }')
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.chdir("sub")
    line, tally = cli("check", "--format", "github").stdout.splitlines()
    properties, message = line.removeprefix("::error ").split("::", 1)
    assert (
        properties
        == "title=cnnspec (assertion-failed),file=sub/a%2Cb%3Ac%25%0A.cnn,line=2,endLine=2,col=10,endColumn=14"
    )
    assert "100%250A ::error::x%0Ahelp:" in message
    assert tally == "checked 1 model in 1 file: 1 failed"


def test_an_error_in_the_zoo_is_annotated_where_it_is_used(cli, project, write):
    write("m.cnn", 'import "zoo:blocks"\nmodel m { input(4x4x1)\n  dense_head(0) }')
    assert "file=m.cnn,line=3," in cli("check", "m.cnn", "--format", "github").stdout


@pytest.fixture
def sarif(cli, project, write, edit):
    edit("lib/blocks.cnn", "3)", "30)")
    write("my models/é.cnn", "let unused = 1\nmodel m { input(4) fc(2) }")
    write("typo.cnn", "model m { input(4) rleu }")
    write("braces.cnn", 'model m { input(4) fc(2) assert false, "{0}" }')
    result = cli("check", ".", "-", "--format", "sarif", stdin="model")
    assert result.exit_code == 1
    return json.loads(result.stdout)


def test_sarif_gives_places_calls_and_fixes(sarif):
    (run,) = sarif["runs"]
    results = {r["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]: r for r in run["results"]}
    assert all(run["tool"]["driver"]["rules"][r["ruleIndex"]]["id"] == r["ruleId"] for r in results.values())
    assert results["my%20models/%C3%A9.cnn"]["level"] == "warning"
    assert "{{0}}" in results["braces.cnn"]["message"]["text"]
    (call,) = results["lib/blocks.cnn"]["relatedLocations"]
    assert call["physicalLocation"]["artifactLocation"] == {"uri": "models/net.cnn"}
    assert results["typo.cnn"]["fixes"][0]["artifactChanges"][0]["replacements"] == [
        {
            "deletedRegion": {"startLine": 1, "startColumn": 20, "endLine": 1, "endColumn": 24},
            "insertedContent": {"text": "relu"},
        }
    ]


@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="set SARIF_SCHEMA to the path of the SARIF 2.1.0 schema")
def test_sarif_is_valid_against_its_schema(cli, sarif):
    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_bytes())
    jsonschema.validate(sarif, schema)
    jsonschema.validate(json.loads(cli("check", "zoo:mlp", "--format", "sarif").stdout), schema)


def test_tracked_sees_what_a_fresh_clone_would(cli, git, write, monkeypatch):
    write("models/draft.cnn", "model")
    assert cli("check", "--tracked").exit_code == 0
    git("rm", "--cached", "lib/blocks.cnn")
    monkeypatch.chdir("models")
    result = cli("check", "--tracked")
    assert result.exit_code == 1
    assert "git does not track ../lib/blocks.cnn" in result.stdout


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("**/top.cnn", ["models/net.cnn"]),
        ("models/**/net.cnn", ["top.cnn"]),
        ("{here}/models", ["top.cnn"]),
        (".*", ["top.cnn", "models/net.cnn"]),
    ],
)
def test_exclude_reads_patterns_as_a_shell_does(cli, project, write, pattern, left):
    write("top.cnn", "model top { input(4) relu }")
    result = cli("check", "--exclude", pattern.format(here=Path.cwd()), "--format", "json")
    assert [spec["path"] for spec in json.loads(result.stdout)["specs"] if spec["model"]] == left


def test_no_model_names_exclude_as_the_cause(cli, git):
    for command in (["check"], ["diff", "--base", "HEAD"]):
        assert "--exclude passes over 1 file, and leaves no model" in cli(*command, "--exclude", "models").stderr
