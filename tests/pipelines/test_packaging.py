"""The package works outside the checkout, however it was installed."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.environments import (
    DEPENDENCIES,
    REPOSITORY,
    build_package,
    copy_of_source,
    install,
    make_environment,
)
from tests.support import TEXTS, build, documents, reference, with_tokenizer
from tokenbeam.formats import FORMATS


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


def test_the_reader_needs_only_what_the_install_page_names(corpus, tmp_path):
    page = (REPOSITORY / "docs/install.md").read_text()
    packages = re.search(r"--no-deps \.\npip install (.*)", page)[1].split()
    python = make_environment(tmp_path / "venv", packages)
    install(python, build_package(tmp_path, "wheel"))
    for format in FORMATS:
        build(corpus, tmp_path / format, format=format, seq_len=64, markers="eos", shuffle=False)
    script = """
import json, sys, tokenbeam
for folder in sys.argv[1:]:
    dataset = tokenbeam.open(folder)
    batch = next(iter(dataset.loader(4)))
    print(json.dumps([dataset[7].tolist(), dataset.source(7).row, batch["input_ids"].shape]))
try:
    dataset.windows(0)
except tokenbeam.UsageError as error:
    assert "above zero" in str(error)
"""
    lines = subprocess.check_output([python, "-c", script, *FORMATS], cwd=tmp_path).splitlines()
    assert list(map(json.loads, lines)) == [[reference(TEXTS)[7], 8, [4, 64]]] * len(FORMATS)
    job = subprocess.run(
        [python, "-c", "import tokenbeam as t; t.mix"], cwd="/", capture_output=True
    )
    assert b"needs the full install" in job.stderr
