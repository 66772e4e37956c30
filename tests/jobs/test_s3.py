"""Tests of S3 behaviour that moto alone lacks: lost responses, size limits, IAM policies and client settings."""

import logging
import os
import random
import re
import uuid
import zipfile
from io import BytesIO

import pyarrow as pa
import pytest

from absa_jobs.analysis.connection import connect_duckdb
from absa_jobs.pipeline.inbox import list_pending_files
from absa_jobs.storage import s3_client, s3_objects
from absa_jobs.storage.location import Location
from absa_jobs.storage.s3_client import get_s3_client
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.output_paths import require_outside_warehouse
from absa_jobs.warehouse.publishing import map_published_files, publish_tables
from absa_schemas.errors import AbsaError
from tests.fixtures import WarehouseFixture
from tests.jobs.s3_proxy import VIRTUAL_HOST, S3Proxy, build_error

TABLE = pa.table({"text": ["物流很快"]})


def reset_s3_clients():
    """Discard the cached clients, so that the next request reads the AWS settings again."""
    for function in (s3_client._get_session, get_s3_client, s3_client.resolve_bucket, s3_client._create_filesystem):
        function.cache_clear()


@pytest.fixture(scope="module")
def shared_proxy():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    return S3Proxy()


@pytest.fixture
def proxy(shared_proxy, monkeypatch, tmp_path):
    """The server that AWS_ENDPOINT_URL names. Its attribute `root` is an empty bucket."""
    shared_proxy.reset()
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    with shared_proxy.serve() as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        reset_s3_clients()
        shared_proxy.root = Location(f"s3://absa-{uuid.uuid4().hex[:8]}")
        get_s3_client().create_bucket(Bucket=shared_proxy.root.name)
        yield shared_proxy
    reset_s3_clients()


def drop_first_response(proxy, is_selected):
    """Drop the response to the first request that `is_selected` accepts. Return a list that receives the request."""
    dropped_requests = []

    def should_drop_response(request):
        if dropped_requests or not is_selected(request):
            return False
        dropped_requests.append(request)
        return True

    proxy.should_drop_response = should_drop_response
    return dropped_requests


def commit_file(warehouse, content):
    """Commit `content` as the data file of one partition."""
    head = warehouse.read_head()
    key = ("reviews", "source=a/month=2026-01")
    data_file = warehouse.allocate_data_file(head, *key)
    data_file.write_bytes(content)
    return warehouse.create_commit(head, "run", {}, files=head.files | warehouse.build_file_entries({key: data_file}))


def assert_published(warehouse):
    for published_file, data_file in map_published_files(warehouse, warehouse.read_head()).items():
        assert published_file.read_bytes() == data_file.read_bytes()


def assert_both_clients_read(proxy):
    """Write a table with boto3 and read it with Arrow. Return the S3 requests of both."""
    reset_s3_clients()
    proxy.requests.clear()
    (proxy.root / "a.parquet").write_table(TABLE)
    assert (proxy.root / "a.parquet").read_table() == TABLE
    requests = [request for request in proxy.requests if "/s3/" in request.headers["Authorization"]]
    assert {"Boto3" in request.user_agent.string for request in requests} == {True, False}
    return requests


def test_lost_responses_are_not_commit_or_publish_conflicts(proxy):
    warehouse = Warehouse(proxy.root / "w")
    dropped_requests = drop_first_response(proxy, lambda request: "If-None-Match" in request.headers)
    assert commit_file(warehouse, b"first").number == 1
    assert dropped_requests[0].path.endswith("commits/00000001.json")
    assert not warehouse.commit_log.create_entry(1, warehouse.commit_log.get_file(1).read_bytes().decode())

    dropped_requests = drop_first_response(proxy, lambda request: "If-None-Match" in request.headers)
    publish_tables(warehouse)
    assert "/tables/" in dropped_requests[0].path
    assert_published(warehouse)


def test_create_exclusive_retries_conflict_without_winner(proxy):
    responses = [build_error(409, "ConditionalRequestConflict")]
    proxy.intercept_request = lambda request: responses.pop() if responses and request.method == "PUT" else None
    assert (proxy.root / "entry").create_exclusive(b"content")
    assert (responses, (proxy.root / "entry").read_bytes()) == ([], b"content")


def test_publish_copies_file_above_put_limit_in_parts(proxy, monkeypatch):
    part_bytes = 5 * 2**20
    monkeypatch.setattr(s3_objects, "_MAX_PUT_BYTES", part_bytes)
    monkeypatch.setattr(s3_objects, "_COPY_PART_BYTES", part_bytes)
    warehouse = Warehouse(proxy.root / "w")
    for seed, header in enumerate(("If-None-Match", "If-Match")):
        commit_file(warehouse, random.Random(seed).randbytes(part_bytes + 1))
        proxy.requests.clear()
        publish_tables(warehouse)
        assert max(request.content_length or 0 for request in proxy.requests) <= part_bytes
        (completion,) = (
            request for request in proxy.requests if request.method == "POST" and request.args.get("uploadId")
        )
        assert header in completion.headers
        assert_published(warehouse)

    published_file, data_file = next(iter(map_published_files(warehouse, warehouse.read_head()).items()))
    arguments = (data_file.s3_object, published_file.s3_object, data_file.stat()[0], {}, {"IfNoneMatch": "*"})
    assert not s3_objects.copy_in_parts(*arguments)
    assert not get_s3_client().list_multipart_uploads(Bucket=proxy.root.name).get("Uploads")


def test_publish_listing_count_is_independent_of_file_count(proxy):
    warehouse = Warehouse(proxy.root / "w")
    counts = []
    for content in (b"every table", b"one table"):
        commit_file(warehouse, content)
        proxy.requests.clear()
        publish_tables(warehouse)
        listing_count = sum("list-type" in request.args for request in proxy.requests)
        counts.append((listing_count, sum(request.method == "PUT" for request in proxy.requests)))
    assert counts[0][0] == counts[1][0]
    assert counts[0][1] > counts[1][1] + 3


def test_prefix_credentials_load_inbox_with_double_slash_keys(proxy, in_process_fixture, tmp_path):
    fixture = WarehouseFixture(proxy.root / "shop", tmp_path)
    fixture.write_dump("inbox/day//a.csv", [("R1", "P", 5, "2026-10-01", "物流很快")])
    archive_bytes = BytesIO()
    with zipfile.ZipFile(archive_bytes, "w") as archive:
        archive.writestr("b.csv", "review_id,review_date,text\nR2,2026-10-02,太贵了\n")
    (fixture.root / "inbox//b.zip").write_bytes(archive_bytes.getvalue())
    get_s3_client().put_object(Bucket=proxy.root.name, Key="shop/inbox/day/")
    get_s3_client().put_object(Bucket=proxy.root.name, Key="shop/marker", ContentType="application/x-directory")
    assert not (fixture.root / "marker").is_file()
    proxy.restrict_to_prefixes("shop/inbox/", "shop/warehouse/")
    reset_s3_clients()

    config = fixture.build_config(inbox=str(fixture.root / "inbox"))
    assert len(list_pending_files(config, fixture.warehouse, [])) == 2
    assert fixture.run_pipeline(fixture.root / "inbox").errors == []
    assert list_pending_files(config, fixture.warehouse, []) == []
    with connect_duckdb(fixture.warehouse) as connection:
        assert connection.execute("select review_id from reviews order by 1").fetchall() == [("R1",), ("R2",)]
    require_outside_warehouse(fixture.root / "inbox/labels.jsonl")
    with pytest.raises(FileNotFoundError):
        (fixture.warehouse.root / "missing.parquet").read_table()
    with pytest.raises(PermissionError, match=r"other.*AWS credentials"):
        Warehouse.open(str(proxy.root / "other"))


def test_existing_object_is_not_reported_as_missing_after_403(proxy):
    (proxy.root / "secret").write_bytes(b"content")
    responses = [build_error(403, "AccessDenied")]
    proxy.intercept_request = lambda request: responses.pop() if responses and "secret" in request.path else None
    assert (proxy.root / "secret").is_file()
    proxy.intercept_request = lambda request: build_error(403, "AccessDenied") if "secret" in request.path else None
    with pytest.raises(PermissionError):
        (proxy.root / "secret").is_file()


def test_open_warehouse_rejects_missing_bucket_and_double_slash(proxy):
    with pytest.raises(AbsaError, match="cannot be reached"):
        Warehouse.open(f"{proxy.root}-missing/w")
    with pytest.raises(AbsaError, match="has // in its key"):
        Warehouse.open(f"{proxy.root}/a//w")


def test_stream_matches_bytes_and_detects_replacement(proxy, monkeypatch):
    monkeypatch.setattr(s3_objects, "_READ_BUFFER_BYTES", 16)
    rng = random.Random(0)
    expected_stream = BytesIO(rng.randbytes(100))
    file = proxy.root / "file"
    file.write_bytes(expected_stream.getvalue())
    with file.open() as stream:
        for _ in range(20):
            position = rng.choice([(rng.randrange(110), os.SEEK_SET), (-rng.randrange(100), os.SEEK_END)])
            assert stream.seek(*position) == expected_stream.seek(*position)
            size = rng.randrange(-1, 40)
            assert stream.read(size) == expected_stream.read(size)
    with file.open() as stream:
        file.write_bytes(bytes(100))
        with pytest.raises(OSError, match="PreconditionFailed"):
            stream.read()


def test_both_clients_use_ca_bundle(proxy, monkeypatch, tmp_path):
    with proxy.serve(tmp_path) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert {request.scheme for request in assert_both_clients_read(proxy)} == {"https"}


def test_both_clients_use_assumed_role(proxy, monkeypatch, tmp_path):
    (tmp_path / "aws-config").write_text(
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/absa\nsource_profile = base\n"
        "[profile base]\naws_access_key_id = testing\naws_secret_access_key = testing\n"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    requests = assert_both_clients_read(proxy)
    (access_key,) = {re.search(r"Credential=(\w+)", request.headers["Authorization"])[1] for request in requests}
    assert access_key.startswith("ASIA")


def test_both_clients_use_virtual_addressing_and_http_proxy(proxy, monkeypatch, tmp_path):
    (tmp_path / "aws-config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.setenv("http_proxy", endpoint)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint.replace("127.0.0.1", VIRTUAL_HOST))
    requests = assert_both_clients_read(proxy)
    assert {request.host.partition(":")[0] for request in requests} == {f"{proxy.root.name}.{VIRTUAL_HOST}"}
    assert all(request.environ["RAW_URI"].startswith("http://") for request in requests)
