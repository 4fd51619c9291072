"""What Dataflow and its buckets ask of a job, and what the command says while it waits."""

import importlib.metadata
import json
import logging
import time
import types

import pytest
from packaging.requirements import Requirement

from tests.support import TEXTS, write_jsonl


@pytest.fixture
def bucket(gcs):
    bucket = gcs.bucket()
    write_jsonl(f"{bucket}/in/part.jsonl", TEXTS[:50])
    return bucket


@pytest.fixture
def tokenize(cli, dataflow, bucket):
    def run(*flags, status=0):
        words = [f"{bucket}/in", "--output", f"{bucket}/out", *dataflow.flags, *flags]
        return cli("tokenize", *words, status=status)

    return run


def test_the_wait_shows_states_warnings_and_progress(tokenize, dataflow, monkeypatch):
    quick = types.SimpleNamespace(time=time.time, sleep=lambda _: time.sleep(0.01))
    monkeypatch.setattr("apache_beam.runners.dataflow.dataflow_runner.time", quick)
    monkeypatch.setattr("tokenbeam.pipelines.runners.watch._COUNTER_SECONDS", 0.01)
    dataflow.states = ["QUEUED"] * 3 + ["RUNNING"] * 2
    dataflow.messages = [("BASIC", "Fusing steps."), ("WARNING", "Quota exceeded: CPUS.")]
    dataflow.counters = {"documents": 1200, "bytes": 5_000_000, "tokens": 1_100_000}
    dataflow.on_submit = lambda: 1 / 0
    lines = tokenize(status=1).err.splitlines()
    states = [line for line in lines if line.startswith("Dataflow: ")]
    assert states == ["Dataflow: queued", "Dataflow: running", "Dataflow: failed"]
    assert lines.count("Dataflow warning: Quota exceeded: CPUS.") == 1
    assert lines.count("Dataflow error: division by zero") == 1
    assert lines.count("So far: 1.2k documents, 5 MB of text, 1.1M tokens") == 1
    assert not any("Fusing" in line for line in lines)


def test_beams_retries_and_warnings_about_options_are_shown(tokenize, capsys):
    assert "legacy flag" in tokenize("--worker_harness_container_image=image", "--no-wait").err
    logging.getLogger("apache_beam.utils.retry").warning("Retry in 5 s\n Traceback: ...")
    assert capsys.readouterr().err == "Beam: Retry in 5 s\n"


def test_staging_needs_to_read_its_bucket(tokenize, dataflow, gcs):
    other = gcs.bucket()
    gcs.fault = lambda request: 403 * request.path.split("?")[0].endswith(f"/b/{other[5:]}")
    error = tokenize(f"--staging_location={other}/s", "--no-wait", status=1).err
    assert "storage.buckets.get" in error and other in error
    assert not dataflow.jobs
    tokenize(f"--work-dir={other}/w", "--no-wait")  # work files need no such permission


def test_soft_delete_is_warned_of_once(tokenize, gcs, bucket):
    gcs.storage.buckets[bucket[5:]]["softDeletePolicy"] = {"retentionDurationSeconds": "0"}
    assert "soft" not in tokenize("--dry-run").out
    policy = {"retentionDurationSeconds": "604800"}
    gcs.storage.buckets[bucket[5:]]["softDeletePolicy"] = policy
    assert "7 days" in tokenize("--dry-run").out
    warnings = [line for line in tokenize("--no-wait").err.splitlines() if "soft" in line]
    assert len(warnings) == 1 and bucket in warnings[0] and "--work-dir" in warnings[0]


@pytest.mark.parametrize("option", ["dataflow_service_options", "experiments"])
def test_prime_gets_no_machine_type(tokenize, dataflow, option):
    tokenize(f"--{option}=enable_prime", "--no-wait")
    assert not dataflow.pool().get("machineType")
    error = tokenize(f"--{option}=enable_prime", "--machine_type=n2-standard-8", status=2).err
    assert "--machine_type" in error


@pytest.mark.parametrize(
    ("flags", "counts"),
    [([], (1, 1)), (["--num_workers=9"], (9, 9)), (["--max_num_workers=7"], (1, 7))],
)
def test_a_job_gets_the_workers_that_its_dry_run_shows(tokenize, dataflow, flags, counts):
    plan = json.loads(tokenize("--dry-run", "--json", *flags).out)["dataflow"]
    assert (plan["num_workers"], plan["max_num_workers"]) == counts
    assert plan["vcpu_hours"] > 0 and plan["temporary_bytes"] > 0
    assert "vCPU-hours" in tokenize("--dry-run", *flags).out
    tokenize("--no-wait", *flags)
    pool = dataflow.pool()
    assert (pool["numWorkers"], pool["autoscalingSettings"]["maxNumWorkers"]) == counts


@pytest.mark.parametrize(
    ("tokens", "units", "rounds", "hours", "temporary", "workers"),
    [
        (10e9, 520, 1, 1.6, 80e9, (13, 13)),
        (1e12, 33_000, 2, 200, 12e12, (64, 140)),
        (15e12, 490_000, 3, 3700, 180e12, (64, 512)),
    ],
)
def test_sizes_follow_the_scaling_page(tokens, units, rounds, hours, temporary, workers):
    from tokenbeam.pipelines.runners import sizing

    cost = sizing.writing_cost(int(tokens * 4.4), units, merge_rounds=rounds, id_bytes=4)
    assert cost.vcpu_hours == pytest.approx(hours, rel=0.1)
    assert cost.temporary_bytes == pytest.approx(temporary)
    plan = sizing.plan(cost, "n2-standard-4", None, None)
    assert (plan.num_workers, plan.max_num_workers) == workers
    assert sizing.plan(cost, "n2-standard-4", None, 3).num_workers == 3
    assert sizing.plan(cost, "n2-custom-16-65536", None, None).num_workers <= 16


def test_workers_get_every_library_that_a_job_needs():
    from tokenbeam.pipelines.runners import wheel

    declared = map(Requirement, importlib.metadata.requires("tokenbeam"))
    needed = {one.name for one in declared if not one.marker} | {"jinja2", "sqlglot", "google-re2"}
    pinned = {pin.partition("==")[0] for pin in wheel.pins(s3=False)}
    # Workers come with Beam, and get the tokenizer frozen.
    assert needed - pinned == {"apache-beam", "transformers"}
