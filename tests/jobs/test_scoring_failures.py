"""Tests that only a text's own failure quarantines it, and that a damaged cached model is downloaded again."""

import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import absa_models
from absa_jobs.scoring.inference_config import fetch_model
from absa_jobs.scoring.isolation import predict_with_isolation
from absa_models.spec import BUNDLED_DIRECTORY, GRAPH_FILE, SPEC_FILE, WEIGHTS_FILE
from absa_schemas.errors import AbsaError

TEXTS = ["物流很快", "电池不耐用", "太贵了", "屏幕很清晰", "质量很好"]
MODEL = absa_models.load(threads=1)


class FaultyModel:
    """The bundled model, which raises `error` whenever `should_fail(call_index, texts)` is true."""

    def __init__(self, error, should_fail):
        self._error = error
        self._should_fail = should_fail
        self._call_count = 0

    def predict_arrow(self, texts):
        self._call_count += 1
        if self._should_fail(self._call_count - 1, texts):
            raise self._error
        return MODEL.predict_arrow(texts)


def test_data_error_marks_only_its_text():
    predictions = predict_with_isolation(FaultyModel(IndexError(), lambda _, texts: "太贵了" in texts), TEXTS)
    assert predictions.field("status").to_pylist() == ["scored", "scored", "failed", "scored", "scored"]


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA error"), OSError(5, "I/O error"), Exception()])
def test_resource_error_on_one_text_fails_task(error):
    with pytest.raises((AbsaError, MemoryError)):
        predict_with_isolation(FaultyModel(error, lambda _, texts: "太贵了" in texts), TEXTS)


@given(st.integers(1, 12), st.integers(1, len(TEXTS)))
def test_transient_error_never_marks_text(failing_call_count, text_count):
    model = FaultyModel(ValueError("transient"), lambda call_index, _: call_index < failing_call_count)
    try:
        predictions = predict_with_isolation(model, TEXTS[:text_count])
    except AbsaError as error:
        assert "transient" in str(error)
    else:
        assert predictions == MODEL.predict_arrow(TEXTS[:text_count])


def test_load_failure_in_minority_language_fails_task(tmp_path):
    model_directory = shutil.copytree(BUNDLED_DIRECTORY / "zh", tmp_path / "model")
    model = absa_models.load(model_directory)
    (model_directory / "alphabet.json").write_text("[")
    with pytest.raises(AbsaError):
        predict_with_isolation(model, ["", "!!", "...", "物流很快"])


@pytest.mark.parametrize(
    ("message", "expected_message"),
    [("Failed to allocate memory for requested buffer", "out of memory"), ("Non-zero status code", "device failed")],
)
def test_onnx_runtime_error_fails_task(monkeypatch, message, expected_message):
    def raise_error(*arguments):
        raise Exception(message)

    monkeypatch.setattr("onnxruntime.InferenceSession.run", raise_error)
    with pytest.raises(AbsaError, match=expected_message):
        predict_with_isolation(absa_models.load(), TEXTS[:1])


@pytest.fixture
def s3_model(bucket, tmp_path, monkeypatch):
    """The S3 location of a copy of the bundled Chinese model, with an empty model cache."""
    monkeypatch.setenv("HOME", str(tmp_path))
    location = bucket / uuid.uuid4().hex
    for path in (BUNDLED_DIRECTORY / "zh").iterdir():
        (location / path.name).write_bytes(path.read_bytes())
    return location


def test_fetch_model_replaces_damaged_cached_files(s3_model):
    cache_directory = Path(fetch_model(str(s3_model)))
    for file_name in (WEIGHTS_FILE, GRAPH_FILE, SPEC_FILE, "alphabet.json"):
        content = (cache_directory / file_name).read_bytes()
        (cache_directory / file_name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
        assert fetch_model(str(s3_model)) == str(cache_directory)
        assert (cache_directory / file_name).read_bytes() == content, file_name
    (s3_model / WEIGHTS_FILE).delete()
    assert fetch_model(str(s3_model)) == str(cache_directory)


def test_fetch_model_needs_no_writable_home(s3_model, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cache_directory = Path(fetch_model(str(s3_model)))
    assert cache_directory.is_relative_to(tmp_path)
    assert (cache_directory / WEIGHTS_FILE).read_bytes() == (s3_model / WEIGHTS_FILE).read_bytes()


def test_fetch_model_names_s3_location_of_incomplete_model(s3_model):
    (s3_model / WEIGHTS_FILE).delete()
    with pytest.raises(AbsaError, match=f"{s3_model}.*{WEIGHTS_FILE}"):
        fetch_model(str(s3_model))
