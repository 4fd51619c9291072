"""The Flex Template's entry point, called as Google's launcher calls it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.dataflow import WITHOUT_CREDENTIALS
from tests.support import TEXTS, with_tokenizer, write_jsonl
from tokenbeam import storage
from tokenbeam.pipelines.cli import flex
from tokenbeam.pipelines.cli.arguments import parse
from tokenbeam.transforms.plumbing.internals.flags import beam_actions

ENTRY = Path(__file__).parents[2] / "flex" / "main.py"


def test_parameters_become_the_commands_options():
    words = ["--command=count", "--inputs=a 'b c'", "--chat=true", "--val_inputs=v w", "--split="]
    args = parse(flex.command_line([*words, "--where=n = 1", "--project=p"]))
    assert (args.command, args.inputs, args.val_inputs) == ("count", ["a", "b c"], ["v", "w"])
    assert (args.chat, args.where, args.beam_args) == (True, "n = 1", ["--project=p"])
    assert "split" not in args
    words = ["--inputs=a", "--output=o", "--shuffle=false", "--overwrite=false"]
    args = parse(flex.command_line(words))
    assert args.shuffle is False and "overwrite" not in args


def test_a_switch_is_true_or_false(capsys):
    assert flex.launch(["--inputs=a", "--output=o", "--shuffle=no"]) == 2
    assert "true or false" in capsys.readouterr().err


def test_the_metadata_has_the_options_and_none_of_beams():
    parameters = {one["name"]: one for one in flex.metadata()["parameters"]}
    assert [name for name, one in parameters.items() if not one["isOptional"]] == ["inputs"]
    assert re.fullmatch(parameters["format"]["regexes"][0], "npy")
    assert not re.fullmatch(parameters["format"]["regexes"][0], "zip")
    assert {name for name in parameters if f"--{name}" in beam_actions()} == {"sdk_container_image"}


@pytest.mark.parametrize("is_finished", [False, True])
def test_the_launcher_gets_its_job_file(cli, dataflow, gcs, is_finished):
    bucket = gcs.bucket()
    write_jsonl(f"{bucket}/in/part.jsonl", TEXTS[:50])
    if is_finished:
        cli("tokenize", f"{bucket}/in", "--output", f"{bucket}/out", "--num-shards=2")
    words = with_tokenizer(["tokenize"])
    job_file = f"{bucket}/staging/template_launches/2020-01-01_00_00_00-1/job_object"
    flags = [
        *dataflow.flags,
        *(f"--template_location={job_file}", "--job_name=nightly"),
        *(f"--temp_location={bucket}/tmp", f"--staging_location={bucket}/staging"),
        "--service_account_email=workers@my-project.iam.gserviceaccount.com",
        '--labels={"goog-dataflow-provided-template-type":"flex"}',
        *(f"--inputs={bucket}/in", f"--output={bucket}/out", "--num_shards=2"),
        f"--tokenizer={words[-1].removeprefix('--tokenizer=')}",
    ]
    script = (
        f"{WITHOUT_CREDENTIALS}; import runpy; runpy.run_path({str(ENTRY)!r}, None, '__main__')"
    )
    subprocess.run([sys.executable, "-c", script, *flags], check=True)
    job = json.loads(storage.read_all(job_file))
    assert job["name"] == "nightly" and not dataflow.jobs
    assert ("tokenbeam-" in json.dumps(job["environment"]["workerPools"])) != is_finished
