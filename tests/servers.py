"""Object stores on loopback, with dummy credentials. `make stores-install` fetches the programs."""

import base64
import http.client
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from krimp_spark.storage.locations import Location
from krimp_spark.storage.stores import requests

PROGRAMS = Path(__file__).parents[1] / ".stores"
KEY, SECRET = "dummy-access-key", "dummy-secret-key"
_HOST = "127.0.0.1"


class Server(NamedTuple):
    scheme: str
    port: int


class Bucket(NamedTuple):
    root: Location
    environment: dict[str, str]
    server: Any


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return result


def is_listening(port):
    with suppress(OSError), socket.create_connection((_HOST, port)):
        return True
    return False


@contextmanager
def _running(words, server, folder):
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(list(map(str, words)), cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(lambda: is_listening(server.port))
        yield server
    finally:
        process.kill()
        process.wait()


def seaweed(folder):
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    options = dict(zip(names, free_ports(len(names)), strict=True)) | {"ip": _HOST, "ip.bind": _HOST, "dir": folder}
    options |= {"s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0, "master.telemetry": "false"}
    options |= {"volume.max": 2000, "master.volumeSizeLimitMB": 256, "volume.minFreeSpace": 0}
    words = [PROGRAMS / "conda/bin/weed", "server", *(f"-{name}={value}" for name, value in options.items())]
    return _running(words, Server("s3", options["s3.port"]), folder)


def azurite(folder):
    (port,), flags = free_ports(1), ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
    program = ["env", f"AZURITE_ACCOUNTS=tests:{base64.b64encode(SECRET.encode()).decode()}"]
    program += [PROGRAMS / "node_modules/.bin/azurite-blob", "--blobHost", _HOST, "--blobPort", port]
    return _running([*program, *flags], Server("abfs", port), folder)


def gcs_emulator(folder):
    (port,) = free_ports(1)
    words = [sys.executable, "-m", "gcp_storage_emulator", "start", f"--host={_HOST}", f"--port={port}", "--in-memory"]
    return _running(words, Server("gs", port), folder)


def new_bucket(server, set_variable=os.environ.__setitem__):
    """Point the environment at a server, and away from any real store or metadata service. Then create a bucket."""
    name, url = f"b{uuid.uuid4().hex[:10]}", f"http://{_HOST}:{server.port}"
    account = f"AccountName=tests;AccountKey={base64.b64encode(SECRET.encode()).decode()}"
    environment = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL_S3": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "STORAGE_EMULATOR_HOST": url,
        "NO_GCE_CHECK": "true",
        "AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=http;{account};BlobEndpoint={url}/tests;",
        "no_proxy": _HOST,
    }
    for variable, value in environment.items():
        set_variable(variable, value)
    forget_clients()
    create = {
        "s3": lambda store, _: store._client.create_bucket(Bucket=name),
        "gs": lambda store, _: store._bucket.client.create_bucket(name, project="tests"),
        "abfs": lambda store, _: store._container.create_container(),
    }
    requests.request(root := f"{server.scheme}://{name}", create[server.scheme])
    return Bucket(Location.of(root), environment, server)


def forget_clients():
    """A client keeps the endpoint and the credentials that it was made with."""
    requests._client.cache_clear()


class Proxy(ThreadingHTTPServer):
    """It notes each request, and can delay it, fail it, or let the test act first."""

    request_queue_size, daemon_threads = 256, True

    def __init__(self, target):
        super().__init__((_HOST, 0), _Forwarder)
        self.target, self.scheme, self.port = target, target.scheme, self.server_port
        self.requests, self.n_copies, self.n_failed = [], 0, 0
        self.delay, self.failure_rate, self.random = 0.0, 0.0, random.Random(0)
        self.intercept = lambda _method, _path, _headers: None  # it may return a status to answer with

    def handle_error(self, *_):
        """A client that is killed breaks its connections."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.upstream = http.client.HTTPConnection(_HOST, self.server.target.port)

    def finish(self):
        self.upstream.close()
        super().finish()

    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        proxy.n_copies += "x-amz-copy-source" in self.headers
        time.sleep(proxy.delay)
        fails = proxy.random.random() < proxy.failure_rate
        failure = proxy.random.choice(["throttled", "dropped", "answer cut short"]) if fails else None
        proxy.n_failed += fails
        if status := 503 if failure == "throttled" else proxy.intercept(self.command, self.path, self.headers):
            self.answer(status, [("Content-Length", "0")], b"")
        elif failure != "dropped":
            self.upstream.request(self.command, self.path, body, dict(self.headers))
            response = self.upstream.getresponse()
            content = response.read()
            headers = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
            headers += [("Content-Length", str(len(content)))] * (response.getheader("Content-Length") is None)
            if not failure or content:
                self.answer(response.status, headers, content[: len(content) // 2] if failure else content)
        self.close_connection = bool(failure)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextmanager
def proxied(server):
    with Proxy(server) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def s3a_options(bucket):
    """The options of spark-submit for s3a://. The connector is older than Spark's Hadoop, and needs plain numbers."""
    options = {
        "endpoint": bucket.environment["AWS_ENDPOINT_URL"],
        "path.style.access": "true",
        "access.key": KEY,
        "secret.key": SECRET,
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "threads.keepalivetime": 60,
        "multipart.purge.age": 86_400,
        **{f"connection.{name}timeout": 60_000 for name in ("", "establish.", "request.")},
    }
    conf = {f"spark.hadoop.fs.s3a.{name}": str(value) for name, value in options.items()}
    return conf | {"spark.driver.extraClassPath": f"{PROGRAMS}/jars/*"}
