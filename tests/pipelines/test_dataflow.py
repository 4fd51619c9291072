"""The real DataflowRunner against a stand-in of its API, and the staged job on clean workers."""

import json
import subprocess

import pytest

from tests.environments import DEPENDENCIES, build_package, install, make_environment
from tests.servers.dataflow import WITHOUT_CREDENTIALS, replay
from tests.support import TEXTS, jsonl, manifest_of, token_files, with_tokenizer, write, write_jsonl
from tokenbeam import storage
from tokenbeam.storage.gcs import GcsStore


@pytest.fixture
def bucket(gcs):
    bucket = gcs.bucket()
    for n in range(3):
        write_jsonl(f"{bucket}/in/part-{n}.jsonl", TEXTS[n * 100 : (n + 1) * 100])
    return bucket


def test_a_job_from_a_checkout_writes_the_same_bytes(cli, dataflow, bucket, corpus, out, tmp_path):
    layout = ["--num-shards", 3, "--val-fraction", 0.1]
    dataflow.on_submit = lambda: replay(dataflow.staged(), tmp_path / "worker")
    result = cli("tokenize", f"{bucket}/in", "--output", f"{bucket}/out", *layout, *dataflow.flags)
    assert "job-1" in result.err
    assert "console.cloud.google.com/dataflow/jobs/us-east1/job-1?project=my-project" in result.err
    assert f"Wrote {bucket}/out" in result.out
    cli("tokenize", corpus, "--output", out, *layout)
    assert token_files(f"{bucket}/out") == token_files(out)
    assert not [name for name in storage.walk(bucket) if ".tokenbeam" in name]
    assert dataflow.options()["machine_type"] == "n2-standard-4"
    assert dataflow.options()["job_name"].startswith("tokenbeam-tokenize-")


def test_a_job_from_a_wheel_ends_without_its_launcher(cli, dataflow, bucket, corpus, out, tmp_path):
    python = make_environment(tmp_path / "launcher", DEPENDENCIES)
    install(python, build_package(tmp_path, "wheel"))
    script = f"{WITHOUT_CREDENTIALS}; from tokenbeam.pipelines.cli.main import run; run()"
    words = ["tokenize", f"{bucket}/in", "--output", f"{bucket}/out", "--no-wait", "--json"]
    launch = [python, "-c", script, *with_tokenizer([*words, *dataflow.flags])]
    assert json.loads(subprocess.check_output(launch, cwd=tmp_path))["job_id"] == "job-1"
    assert storage.stat(f"{bucket}/out/manifest.json") is None
    staged = dataflow.staged()
    pinned = {line.partition("==")[0] for line in staged["requirements.txt"].decode().split()}
    assert {"fastokens", "tokenizers", "tiktoken"} <= pinned
    replay(staged, tmp_path / "worker")
    cli("tokenize", corpus, "--output", out)
    assert token_files(f"{bucket}/out") == token_files(out)
    assert manifest_of(f"{bucket}/out")["versions"] == manifest_of(out)["versions"]


def test_a_workers_error_comes_back_as_a_message(cli, dataflow, bucket, tmp_path):
    write(f"{bucket}/in/part-3.jsonl", "{oops}\n")
    dataflow.on_submit = lambda: replay(dataflow.staged(), tmp_path / "worker")
    error = cli("count", f"{bucket}/in", *dataflow.flags, status=1).err
    assert "part-3.jsonl, line 1: the line is not valid JSON" in error
    assert "Traceback" not in error


def test_beams_options_override_the_defaults(cli, dataflow, bucket):
    flags = ["--machine_type=c3-highmem-8", "--job_name=mine", f"--temp_location={bucket}/tmp"]
    flags += ["--max_num_workers", 7, "--no-wait", *dataflow.flags]
    assert "job-1" in cli("count", f"{bucket}/in", "--output", f"{bucket}/n.json", *flags).out
    options = dataflow.options()
    assert (options["machine_type"], options["job_name"]) == ("c3-highmem-8", "mine")
    assert options["max_num_workers"] == 7
    assert options["temp_location"].startswith(f"{bucket}/tmp")


def test_the_request_stays_small_for_100000_files(cli, dataflow, gcs, monkeypatch):
    bucket, walk = gcs.bucket(), GcsStore.walk
    for sampled in (0, 33_334, 66_668):
        write(f"{bucket}/in/part-{sampled:06d}.jsonl", data := jsonl(TEXTS[:5]))
    files = [
        storage.File(f"{bucket}/in/part-{n:06d}.jsonl", len(data), "1") for n in range(100_000)
    ]
    monkeypatch.setattr(
        GcsStore,
        "walk",
        lambda self, folder, depth: (
            files if folder == f"{bucket}/in" else walk(self, folder, depth)
        ),
    )
    cli("tokenize", f"{bucket}/in", "--output", f"{bucket}/out", "--no-wait", *dataflow.flags)
    assert len(dataflow.jobs[0]) < 50_000
    assert len(dataflow.staged()["pipeline.pb"]) < 500_000


def test_a_hub_token_stays_out_of_the_job(cli, dataflow, hub, bucket, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.add("org/open", {"train.jsonl": jsonl(TEXTS)})
    cli(
        "tokenize",
        "hf://datasets/org/open",
        "--output",
        f"{bucket}/out",
        "--no-wait",
        *dataflow.flags,
    )
    assert not any(b"hf_secret" in data for data in (*dataflow.jobs, *dataflow.staged().values()))


def test_what_cannot_work_is_refused_before_submission(cli, dataflow, gcs, bucket, corpus, out):
    def refusal(source, output, flags=dataflow.flags, status=2):
        return cli("tokenize", source, "--output", output, *flags, status=status).err

    assert "cannot reach the local path" in refusal(corpus, f"{bucket}/out")
    assert "cannot reach the local path" in refusal(f"{bucket}/in", out)
    assert "no AWS credentials" in refusal(f"{bucket}/in", "s3://bucket/out")
    for option in ("--project", "--region"):
        flags = [flag for flag in dataflow.flags if not flag.startswith(option)]
        assert f"needs {option}" in refusal(f"{bucket}/in", f"{bucket}/out", flags)
    gcs.fault = lambda request: 403 * (request.command == "POST")
    assert "cannot be written" in refusal(f"{bucket}/in", f"{bucket}/out", status=1)
    assert not dataflow.jobs


def test_clean_workers_filter_and_render_conversations(cli, dataflow, gcs, tmp_path):
    bucket, template = gcs.bucket(), tmp_path / "chat.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}]
    records = [json.dumps({"messages": turns, "lang": lang}) for lang in ("en", "en-GB", "fr")]
    write(f"{bucket}/in/talks.jsonl", "\n".join(records))
    words = ["count", f"{bucket}/in", "--json", "--chat", "--chat-template", template]
    words += ["--where", "regexp_matches(lang, '^en')"]
    dataflow.on_submit = lambda: replay(dataflow.staged(), tmp_path / "worker")
    counts = json.loads(cli(*words, *dataflow.flags).out)
    assert counts["documents"] == 2
    assert counts == json.loads(cli(*words).out)
