"""The models that a run scores with. They are validated on the driver and loaded once per worker."""

import atexit
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import absa_models
from absa_jobs.config import MODEL_KEYS, Config, is_version_name
from absa_jobs.spark.settings import is_local_master
from absa_jobs.storage.hashing import hash_file, hash_values
from absa_jobs.storage.local_cache import get_model_cache_directory
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.model_registry import ModelRegistry
from absa_models.inference.model_resolution import ModelSet, is_bundled, read_stored_model, resolve_model_sets
from absa_models.spec import SPEC_FILE
from absa_schemas.errors import AbsaError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_SPARK_ARCHIVE_PREFIX = "spark-archive:"
_spark_connect_archives: set[tuple[str, str]] = set()
"""The (session id, archive name) pairs that were uploaded. Spark Connect cannot list a session's archives."""


@dataclass(frozen=True)
class InferenceConfig:
    """The model paths, model versions and device of a run."""

    model_paths: tuple[tuple[str, str], ...]
    """The (config key, path) pair of each selected model."""
    device: str
    versions: tuple[tuple[str, str], ...]
    """The (language, model version) pairs at the start of the run."""

    @classmethod
    def from_config(cls, config: Config) -> InferenceConfig:
        model_paths = [("model", path) for path in resolve_extractor_paths(config)]
        for key in MODEL_KEYS[1:]:
            if path := getattr(config, key):
                model_paths.append((key, str(Location.parse(path))))
        model_sets = resolve_model_sets(**_build_load_arguments(model_paths))
        return cls(tuple(model_paths), config.device, _get_model_versions(model_sets))

    def resolve_model_sets(self) -> dict[str, ModelSet]:
        """Return the model set of each language."""
        return resolve_model_sets(**_build_load_arguments(self.model_paths))

    def load_model(self, threads: int = 0) -> absa_models.Model:
        return _load_cached_model(self, threads)

    def distribute_models(self, session: SparkSession) -> InferenceConfig:
        """Return a config for remote executors, with the driver's local models added to `session` as archives."""
        # A Spark Connect server may be on another machine, even if its master is local.
        if not _is_spark_connect(session) and is_local_master(str(session.conf.get("spark.master"))):
            return self
        model_paths = tuple(
            (key, path if Location(path).is_s3 else _add_model_archive(session, Path(path)))
            for key, path in self.model_paths
        )
        return replace(self, model_paths=model_paths)

    def assign_gpu(self, addresses: Sequence[str]) -> InferenceConfig:
        """Return a config that uses the task's GPU in `addresses`, if any. Spark leaves the other GPUs visible."""
        return replace(self, device=f"cuda:{addresses[0]}") if addresses and self.device != "cpu" else self


def _is_spark_connect(session: SparkSession) -> bool:
    return not hasattr(session, "sparkContext")


def _add_model_archive(session: SparkSession, model_directory: Path) -> str:
    """Add `model_directory` to `session` as a zip archive, once. Return its path for `fetch_model`."""
    stored_model = read_stored_model(model_directory)
    archive_name = f"absa-{hash_values(stored_model.spec)}.zip"
    if _is_spark_connect(session):
        upload_key = (session.session_id, archive_name)  # type: ignore[attr-defined]
        if upload_key not in _spark_connect_archives:
            session.addArtifacts(_write_archive(archive_name, stored_model.list_files()), archive=True)
            _spark_connect_archives.add(upload_key)
    elif not any(archive_name in archive_uri for archive_uri in session.sparkContext.listArchives):
        session.sparkContext.addArchive(_write_archive(archive_name, stored_model.list_files()))
    return _SPARK_ARCHIVE_PREFIX + archive_name


def _write_archive(archive_name: str, files: Iterable[Path]) -> str:
    """Write `files` to a zip archive that is deleted when the process exits, and return its path."""
    temporary_directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    archive_path = Path(temporary_directory, archive_name)
    with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.name)
    return str(archive_path)


def resolve_extractor_paths(config: Config) -> list[str]:
    """Return the extractor paths of the directory or version in `config.model`, else of the promoted version."""
    if config.model and not is_bundled(config.model) and not is_version_name(config.model):
        return [str(Location.parse(config.model))]
    if not config.warehouse:
        if not is_bundled(config.model):
            raise AbsaError(
                f"model version {config.model} requires --warehouse. For a directory, write ./{config.model}."
            )
        return []
    registry = ModelRegistry(Warehouse(Location.parse(config.warehouse)).models_directory)
    version = registry.read_version(config.model) if config.model else registry.read_serving_version()
    return [str(registry.root / relative_path) for relative_path in version.folders]


def _build_load_arguments(model_paths: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Fetch `model_paths`, and return the local paths as keyword arguments of `absa_models.load`."""
    local_paths = [(key, fetch_model(path)) for key, path in model_paths]
    return dict(local_paths) | {"model": [path for key, path in local_paths if key == "model"]}


def _get_model_versions(model_sets: dict[str, ModelSet]) -> tuple[tuple[str, str], ...]:
    """Return the sorted (language, model version) pairs of `model_sets`."""
    return tuple(sorted((language, model_set.version) for language, model_set in model_sets.items()))


@lru_cache(2)
def _load_cached_model(config: InferenceConfig, thread_count: int) -> absa_models.Model:
    load_arguments = _build_load_arguments(config.model_paths)
    worker_versions = _get_model_versions(resolve_model_sets(**load_arguments))
    if worker_versions != config.versions:
        raise AbsaError(
            f"this worker has the model versions {dict(worker_versions)}, "
            f"but the run started with {dict(config.versions)}. Start the run again."
        )
    return absa_models.load(**load_arguments, device=config.device, threads=thread_count)


def fetch_model(model: str | None) -> str | None:
    """Return a local path for `model`. A model on S3 is downloaded unless an intact copy is cached."""
    if model and model.startswith(_SPARK_ARCHIVE_PREFIX):
        from pyspark import SparkFiles

        return SparkFiles.get(model.removeprefix(_SPARK_ARCHIVE_PREFIX))
    if model is None or not (location := Location.parse(model)).is_s3:
        return model
    if not (location / SPEC_FILE).is_file():
        raise AbsaError(f"there is no model at {location}. Upload a directory written by `absa train --save`.")
    cache_directory = get_model_cache_directory() / hash_file(location / SPEC_FILE)
    cache_directory.mkdir(exist_ok=True)
    # The checksum covers every file, also of a format-1 model, whose model.json has no file hashes.
    checksum_file = Location.parse(cache_directory.with_suffix(".checksum"))
    if not checksum_file.is_file() or checksum_file.read_bytes() != _hash_directory(cache_directory):
        checksum_file.write_bytes(_download_model(location, cache_directory))
    return str(cache_directory)


def _hash_directory(directory: Path) -> bytes:
    """Return a digest of the names and the contents of the files in `directory`."""
    file_hashes = [(path.name, hash_file(Location.parse(path))) for path in directory.iterdir() if path.is_file()]
    return hash_values(*sorted(file_hashes)).encode()


def _download_model(location: Location, output_directory: Path) -> bytes:
    """Download and validate the top-level files of `location`, move them to `output_directory`, and return their hash.

    Each file is replaced atomically, so that concurrent workers may read or download the same model.
    """
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        download_directory = Path(temporary_directory)
        for file in location.list_files():
            if "/" not in file.relative_to(location):
                with file.open() as source, (download_directory / file.name).open("wb") as target:
                    shutil.copyfileobj(source, target)
        try:
            read_stored_model(download_directory)
        except AbsaError as error:
            raise AbsaError(str(error).replace(temporary_directory, str(location))) from None
        checksum = _hash_directory(download_directory)
        for path in list(download_directory.iterdir()):
            path.replace(output_directory / path.name)
    return checksum
