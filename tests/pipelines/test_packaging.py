"""The package works outside the checkout, however it was installed."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.environments import (
    DEPENDENCIES,
    build_package,
    copy_of_source,
    install,
    make_environment,
)
from tests.support import TEXTS, documents, reference, with_tokenizer


def git_url(folder):
    source = copy_of_source(folder / "source")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *words], check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_main_job_runs_beside_a_users_own_packages(kind, corpus, out, tmp_path):
    python = make_environment(tmp_path / "venv", [*DEPENDENCIES, "setuptools"])
    install(python, git_url(tmp_path) if kind == "git" else build_package(tmp_path, kind))
    for name in ("transforms", "pipelines"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise ImportError('not ours')")
    decoys = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    words = with_tokenizer(["tokenize", corpus, "--output", out])
    subprocess.run([Path(python).with_name("tokenbeam"), *words], check=True, env=decoys)
    assert sorted(documents(out)) == sorted(reference(TEXTS))
    bare = subprocess.run(
        [python, "-c", "import transforms"], env=decoys, cwd="/", capture_output=True
    )
    assert b"not ours" in bare.stderr
    script = "import tokenbeam.transforms as t; print(t.__file__)"
    found = Path(subprocess.check_output([python, "-c", script], cwd=tmp_path, text=True).strip())
    assert found.is_relative_to(tmp_path / "venv")
    assert {"py.typed", "report.html"} <= {path.name for path in found.parent.parent.rglob("*")}
