"""A stand-in for Dataflow's API, which runs a staged job on workers in a clean environment."""

import json
from unittest import mock

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2 as model
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from grpc._server import _Server

from tests.environments import install, make_environment
from tests.servers.base import Handler, serve
from tokenbeam import storage

# Beam's own GCS client would look for credentials, --no_auth or not.
WITHOUT_CREDENTIALS = (
    "from apache_beam.internal.gcp.auth import _Credentials as c; "
    "c._credentials_init, c._credentials = True, None"
)


class Dataflow:
    """A job passes through `states`, and runs until its `counters`, if any, have been read twice.

    Then `on_submit` runs. If that raises, the job fails.
    """

    def __init__(self):
        self.jobs, self.on_submit, self.error = [], None, None
        self.states, self.messages, self.counters, self.metrics_reads = [], [], {}, 0
        port = serve(type("Bound", (_Handler,), {"service": self}))
        self.flags = ["--runner=DataflowRunner", "--project=my-project", "--region=us-east1"]
        self.flags += [f"--dataflow_endpoint=http://localhost:{port}", "--no_auth"]
        exec(WITHOUT_CREDENTIALS, {})

    def options(self, number=-1):
        return json.loads(self.jobs[number])["environment"]["sdkPipelineOptions"]["options"]

    def pool(self):
        return json.loads(self.jobs[-1])["environment"]["workerPools"][0]

    def staged(self, number=-1):
        folder = self.options(number)["pipelineUrl"].rpartition("/")[0]
        return {name: storage.read_all(file.uri) for name, file in storage.walk(folder).items()}


def _message(number, importance, text):
    return {
        "id": str(number),
        "time": "2020-01-01T00:00:00Z",
        "messageImportance": f"JOB_MESSAGE_{importance}",
        "messageText": text,
    }


def _counter(name, value):
    context = {"namespace": "tokenbeam", "step": "s1", "tentative": "true"}
    return {"name": {"origin": "user", "name": name, "context": context}, "scalar": value}


class _Handler(Handler):
    def create_job(self, job):
        environment = json.loads(self.body)["environment"]
        is_prime = "enable_prime" in environment.get("experiments", [])
        if is_prime and environment["workerPools"][0].get("machineType"):
            error = {"code": 400, "message": "Dataflow Prime takes no machine type."}
            return self.reply(400, {"error": error})
        self.service.jobs.append(self.body)
        return self.reply(200, job | {"currentState": "JOB_STATE_PENDING"})

    def handle_request(self):
        service, job = self.service, {"id": "job-1", "type": "JOB_TYPE_BATCH"}
        if self.command == "POST":
            return self.create_job(job)
        if "/metrics" in self.path:
            service.metrics_reads += 1
            return self.reply(200, {"metrics": [_counter(*c) for c in service.counters.items()]})
        if "/messages" in self.path:
            messages = [*service.messages, *([("ERROR", service.error)] if service.error else [])]
            found = [_message(number, *message) for number, message in enumerate(messages)]
            return self.reply(200, {"jobMessages": found})
        if service.states:
            return self.reply(200, job | {"currentState": f"JOB_STATE_{service.states.pop(0)}"})
        if service.counters and service.metrics_reads < 2:
            return self.reply(200, job | {"currentState": "JOB_STATE_RUNNING"})
        if service.on_submit:
            run, service.on_submit = service.on_submit, None
            try:
                run()
            except Exception as error:
                service.error = str(error)
        return self.reply(
            200, job | {"currentState": "JOB_STATE_FAILED" if service.error else "JOB_STATE_DONE"}
        )


def replay(staged, folder):
    """Runs a job on two workers that have Beam, the staged requirements and the staged wheel."""
    python = make_environment(
        folder, ["apache-beam[gcp]", *staged["requirements.txt"].decode().split()]
    )
    wheel = folder / next(name for name in staged if name.endswith(".whl"))
    wheel.write_bytes(staged[wheel.name])
    install(python, wheel)
    pipeline = model.Pipeline.FromString(staged["pipeline.pb"])
    for environment in pipeline.components.environments.values():
        environment.urn = python_urns.SUBPROCESS_SDK
        worker = f"cd / && exec {python} -m apache_beam.runners.worker.sdk_worker_main"
        environment.payload = worker.encode()
        del environment.dependencies[:]
    runner, bind = FnApiRunner(), _Server.add_insecure_port
    runner._num_workers = 2
    # Beam would listen on every interface.
    with mock.patch.object(_Server, "add_insecure_port", lambda self, _: bind(self, "127.0.0.1:0")):
        runner.run_via_runner_api(pipeline, PipelineOptions([]))
