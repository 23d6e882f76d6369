"""How soon `cnnspec check` refuses a spec that is past a limit, under a memory cap of 2 GB."""

import resource
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, timed
from tests.checker.limits import PAST_THE_LIMIT

CAP = 2 * 10**9


def refuse(path: Path, code: str) -> None:
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (CAP, CAP))
    command = [sys.executable, "-m", "cnnspec", "check", str(path)]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, check=False)
    assert result.returncode == 1 and f"error[{code}]" in result.stdout, result.stderr


def run() -> Iterator[Row]:
    cases = PAST_THE_LIMIT | {"an import cycle": ('import "spec.cnn"', "import-cycle")}
    times = {}
    with TemporaryDirectory() as folder:
        path = Path(folder, "spec.cnn")
        for name, (text, code) in cases.items():
            path.write_text(text, encoding="utf-8")
            times[name] = timed(partial(refuse, path, code))
    for name in sorted(times, key=times.__getitem__, reverse=True)[:3]:
        yield Row(f"{name}, among the slowest of {len(times)}", {"cnnspec": times[name]})
