"""The GCS and S3 emulators, with their requests counted."""

import functools
import json
import os
import threading
import uuid

from tests.servers.base import serve


class Gcs:
    """`fault` may answer a request with a status of its own. The emulator has no limits."""

    def __init__(self):
        from gcp_storage_emulator import server
        from gcp_storage_emulator.handlers import buckets

        self.requests, self.fault, gcs, lock = [], None, self, threading.Lock()
        self.storage = server.Storage(use_memory_fs=True, data_dir=None)
        self.storage._write_config_to_file = lambda: None  # it saves all metadata on each write
        self._create = buckets.create_bucket

        class Handler(server.RequestHandler):
            disable_nagle_algorithm = True

            def route(self):
                gcs.requests.append((self.command, self.path, self.headers.get("Range")))
                if status := gcs.fault and gcs.fault(self):
                    self.rfile.read(int(self.headers.get("Content-Length", 0)))
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(
                        json.dumps({"error": {"code": status, "message": "fault"}}).encode()
                    )
                    return
                with lock:
                    server.Router(self).handle(self.command)

            do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = route

        port = serve(functools.partial(Handler, self.storage))
        os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{port}"

    def bucket(self):
        self._create(name := f"bucket-{uuid.uuid4().hex[:8]}", self.storage)
        return f"gs://{name}"


class S3:
    def __init__(self):
        import boto3
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        self.client = boto3.client("s3")

    def bucket(self):
        self.client.create_bucket(Bucket=(name := f"bucket-{uuid.uuid4().hex[:8]}"))
        return f"s3://{name}"
