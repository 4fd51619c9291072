"""The GCS and S3 emulators, with their requests counted and the real services' rules added."""

import base64
import functools
import hashlib
import io
import json
import os
import re
import threading
import uuid

from tests.servers.base import serve

# moto chooses the service by this header, and checks no signature.
_SIGNED = "AWS4-HMAC-SHA256 Credential=testing/20200101/us-east-1/s3/aws4_request, Signature=0"


class Gcs:
    """`fault` may answer a request with a status of its own."""

    def __init__(self):
        from gcp_storage_emulator import server
        from gcp_storage_emulator.handlers import buckets

        self.requests, self.fault, gcs, lock = [], None, self, threading.Lock()
        self.storage = server.Storage(use_memory_fs=True, data_dir=None)
        self.storage._write_config_to_file = lambda: None  # it saves all metadata on each write
        self._create, self.requester_pays = buckets.create_bucket, set()

        class Handler(server.RequestHandler):
            disable_nagle_algorithm = True

            def route(self):
                gcs.requests.append((self.command, self.path, self.headers.get("Range")))
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if status := gcs.fault and gcs.fault(self):
                    self.refuse(status, "fault")
                elif cause := gcs.broken_rule(self):
                    self.refuse(400, cause)
                else:
                    self.rfile = io.BytesIO(self.body)
                    with lock:
                        server.Router(self).handle(self.command)

            def refuse(self, status, message):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(
                    json.dumps({"error": {"code": status, "message": message}}).encode()
                )

            do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = route

        port = serve(functools.partial(Handler, self.storage))
        os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{port}"

    def broken_rule(self, request):
        calls = [request.path]
        if request.path.startswith("/batch/"):
            calls = re.findall(r"^DELETE (\S+)", request.body.decode(), re.MULTILINE)
        if len(calls) > 100:
            return "A batch has at most 100 calls."
        for call in calls:
            must_pay = any(f"/b/{name}/" in call for name in self.requester_pays)
            if must_pay and not re.search("userProject=|upload_id=", call):
                return "Bucket is a requester pays bucket but no user project provided."
        return None

    def bucket(self):
        self._create(name := f"bucket-{uuid.uuid4().hex[:8]}", self.storage)
        return f"gs://{name}"


class S3:
    """moto, as strict as R2 and older servers. `TEST_S3_SERVER` names a real one instead."""

    def __init__(self):
        import boto3

        self.requests, self.fault, self._parts = [], None, {}
        self.public, self.requester_pays = set(), set()
        self.is_real = "TEST_S3_SERVER" in os.environ
        if self.is_real:
            os.environ["AWS_SECRET_ACCESS_KEY"] = os.environ["TEST_S3_SECRET"]
        os.environ["AWS_ENDPOINT_URL"] = os.environ.get("TEST_S3_SERVER") or self._serve()
        self.client = boto3.client("s3")

    def _serve(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug import Request, Response
        from werkzeug.serving import WSGIRequestHandler, make_server

        moto = DomainDispatcherApplication(create_backend_app)

        class Quiet(WSGIRequestHandler):
            def log(self, *args):
                pass

        def application(environ, respond):
            request = Request(environ)
            environ["wsgi.input"] = io.BytesIO(request.get_data())
            self.requests.append((request.method, request.full_path, dict(request.headers)))
            status = self.fault and self.fault(request)
            if refusal := (status, "Fault") if status else self._broken_rule(request):
                body = f"<Error><Code>{refusal[1]}</Code><Message>refused</Message></Error>"
                return Response(body, refusal[0])(environ, respond)
            environ.setdefault("HTTP_AUTHORIZATION", _SIGNED)
            return moto(environ, respond)

        server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=Quiet)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.port}"

    def _broken_rule(self, request):
        bucket, headers = request.path.split("/")[1], request.headers
        is_open = bucket in self.public and request.method in ("GET", "HEAD")
        if "Authorization" not in headers and not is_open:
            return 403, "AccessDenied"
        if bucket in self.requester_pays and headers.get("x-amz-request-payer") != "requester":
            return 403, "AccessDenied"
        md5 = base64.b64encode(hashlib.md5(request.get_data()).digest()).decode()
        if "delete" in request.args and "Content-MD5" not in headers:
            return 400, "MissingContentMD5"
        if headers.get("Content-MD5", md5) != md5:
            return 400, "BadDigest"
        if request.method == "PUT" and "x-amz-sdk-checksum-algorithm" in headers:
            return 400, "InvalidArgument"
        return self._check_parts(request) if "uploadId" in request.args else None

    def _check_parts(self, request):
        parts = self._parts.setdefault(request.args["uploadId"], {})
        if request.method == "PUT":
            parts[int(request.args["partNumber"])] = self._part_size(request)
        elif request.method == "POST":
            *sizes, last = [parts[number] for number in sorted(parts)]
            if len(set(sizes)) > 1 or (sizes and last > sizes[0]):
                return 400, "InvalidPart"
        return None

    def _part_size(self, request):
        if span := request.headers.get("x-amz-copy-source-range"):
            first, last = span.removeprefix("bytes=").split("-")
            return int(last) - int(first) + 1
        if source := request.headers.get("x-amz-copy-source"):
            bucket, _, key = source.partition("/")
            head = self.client.head_object(Bucket=bucket, Key=key, RequestPayer="requester")
            return head["ContentLength"]
        return len(request.get_data())

    def publish(self, uri):
        """Lets anyone read the bucket."""
        self.public.add(name := uri.removeprefix("s3://"))
        if self.is_real:
            statement = {
                "Effect": "Allow",
                "Principal": {"AWS": ["*"]},
                "Action": ["s3:GetObject", "s3:ListBucket"],
                "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
            }
            policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
            self.client.put_bucket_policy(Bucket=name, Policy=policy)

    def bucket(self):
        self.client.create_bucket(Bucket=(name := f"bucket-{uuid.uuid4().hex[:8]}"))
        return f"s3://{name}"
