import os
import sys
import uuid

# Kernels do not check their indexes in production. Workers inherit this, so they all do in tests.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
# The tests' JVMs do too little work to repay the time that Java's optimising compiler takes.
os.environ["SPARK_SUBMIT_OPTS"] = "-XX:TieredStopAtLevel=1 -Dspark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1"

import pytest
import servers
from command_line import CommandLine

from krimp_spark.partitions.threads import Threads
from krimp_spark.settings.schema import SparkSettings

BOTH_WAYS = ["threads", pytest.param("spark", marks=pytest.mark.jvm)]


def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker("jvm")


@pytest.fixture(autouse=True)
def own_index(tmp_path_factory, monkeypatch):
    """What a test's runs learn of their files is kept apart from the user's cache, and from other tests."""
    folder = tmp_path_factory.getbasetemp() / f"index-{uuid.uuid4().hex}"
    monkeypatch.setattr("krimp_spark.logs.profiles.cache_root", lambda: folder)
    return folder


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from krimp_spark.commands.session import start_spark

    conf = {
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.execution.arrow.maxRecordsPerBatch": 700,  # so that small inputs span batches
    }
    session = start_spark("tests", SparkSettings(master="local[2]", conf=conf))
    yield session
    session.stop()


@pytest.fixture(params=BOTH_WAYS)
def engine(request):
    from krimp_spark.partitions.spark import Spark

    return Spark(request.getfixturevalue("spark")) if request.param == "spark" else Threads()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """The command line on threads."""
    monkeypatch.delenv("PYSPARK_GATEWAY_PORT", raising=False)
    return CommandLine(tmp_path)


@pytest.fixture
def spark_cli(spark, tmp_path):
    """The command line on the tests' session."""
    return CommandLine(tmp_path, ("--master", "local[2]"))


@pytest.fixture(params=BOTH_WAYS)
def each_cli(request):
    return request.getfixturevalue("spark_cli" if request.param == "spark" else "cli")


@pytest.fixture
def store(spark, tmp_path):
    """The URL of a Hadoop file system that is treated as an object store is, and keeps its files in `tmp_path`."""
    name = f"t{abs(hash(tmp_path))}"
    spark._jsc.hadoopConfiguration().set(f"fs.viewfs.mounttable.{name}.link./data", tmp_path.as_uri())
    return f"viewfs://{name}/data"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new bucket on a real S3 server, reached through a proxy that counts requests and can make them fail."""
    with servers.proxied(s3_server) as proxy:
        yield servers.new_bucket(proxy, monkeypatch.setenv)


@pytest.fixture
def small_splits(monkeypatch):
    """Text files are cut into splits of a few dozen lines."""
    monkeypatch.setattr("krimp_spark.storage.text.LEAST_SPLIT_BYTES", 9000)
    monkeypatch.setattr("krimp_spark.storage.text.CHUNK_BYTES", 4000)


@pytest.fixture
def fresh_environment():
    """For a process that starts its own Spark, or none."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYSPARK_")}
    return inherited | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
