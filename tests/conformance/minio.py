"""Runs the S3 tests against a real MinIO server from conda-forge, on loopback."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time

import requests

from tests import assets

FOLDER = assets.ROOT.parent / "conformance" / "minio"
PROGRAM = FOLDER / "bin" / "minio"


def install():
    if not shutil.which("micromamba"):
        sys.exit("The minio check needs micromamba, to install MinIO from conda-forge.")
    words = ["micromamba", "create", "-y", "-q", "-p", FOLDER, "-c", "conda-forge", "minio-server"]
    subprocess.run(words, check=True)


def wait_until_ready(url):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        for _ in range(300):
            with contextlib.suppress(requests.ConnectionError):
                if session.get(f"{url}/minio/health/cluster", timeout=5).ok:
                    return
            time.sleep(0.1)
    sys.exit("MinIO did not start.")


@contextlib.contextmanager
def running(secret):
    """Yields the server's address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {
        "MINIO_ROOT_USER": "testing",
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    with tempfile.TemporaryDirectory() as home:
        words = [PROGRAM, "server", "--quiet", "--address", address, f"{home}/data"]
        with subprocess.Popen(words, env=settings | {"HOME": home, "PATH": os.defpath}) as server:
            try:
                wait_until_ready(f"http://{address}")
                yield f"http://{address}"
            finally:
                server.kill()


def main():
    if not PROGRAM.exists():
        install()
    with running(secret := secrets.token_hex()) as url:
        env = os.environ | {"TEST_S3_SERVER": url, "TEST_S3_SECRET": secret}
        words = [sys.executable, "-m", "pytest", "-q", "tests/storage", "-k", "s3"]
        subprocess.run(words, env=env, check=True)
    version = subprocess.check_output([PROGRAM, "--version"], text=True).split()[2]
    print(f"MinIO {version} passes the store tests", flush=True)
