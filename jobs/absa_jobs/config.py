"""The immutable, typed models of `absa.toml`. An unknown key is an error."""

import codecs
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from absa_schemas.errors import AbsaError

REVIEW_FIELDS = (
    "text",
    "title",
    "review_id",
    "product_id",
    "product_name",
    "variant",
    "rating",
    "review_date",
    "updated_at",
    "author",
    "follow_up",
    "follow_up_date",
)
"""The review fields that a dump column can be mapped to."""
DEFAULT_CONFIG_FILE = Path("absa.toml")
MODEL_KEYS = ("model", "aspect_model", "review_model")


def is_version_name(name: str) -> bool:
    """Return whether `name` has the format of a registry version, such as `v3`."""
    return re.fullmatch(r"v[1-9]\d*", name) is not None


def _validate_source_name(name: str) -> str:
    # `name` becomes a partition value, so Parquet readers must not infer a numeric, date or null type from it.
    if not re.fullmatch(r"[^\W\d_][\w.-]{0,63}", name) or name.lower() in ("null", "nan", "inf", "infinity", "epoch"):
        raise ValueError(
            f"invalid source name {name!r}; a valid name starts with a letter and has only letters, digits, "
            "'.', '-' or '_'"
        )
    return name


def _validate_field_name(name: str) -> str:
    if name not in REVIEW_FIELDS:
        raise ValueError(f"there is no field {name!r}; choose from {', '.join(REVIEW_FIELDS)}")
    return name


def _build_lookup_validator(lookup_function: Any) -> AfterValidator:
    """Return a validator that rejects a name for which `lookup_function` raises LookupError."""

    def validate_name(name: str) -> str:
        try:
            lookup_function(name)
        except LookupError:
            raise ValueError(f"{name!r} is unknown") from None
        return name

    return AfterValidator(validate_name)


class _ConfigSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SourceConfig(_ConfigSection):
    """Reader settings for the dumps of one source, such as a shop or platform."""

    files: tuple[str, ...] = ()
    columns: dict[Annotated[str, AfterValidator(_validate_field_name)], str] = {}
    encoding: Annotated[str, _build_lookup_validator(codecs.lookup)] | None = None
    sheet: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: Annotated[str, _build_lookup_validator(ZoneInfo)] | None = None
    rating_scale: float | None = Field(default=None, gt=0)
    mask_personal_data: bool = True
    keep_columns: tuple[str, ...] = ()
    drop_columns: tuple[str, ...] = ()
    product_from_file_name: bool = False
    """Whether a file's name, without its extensions, is the product of each record that has no product."""
    variant_aliases: dict[str, str] = {}
    """The stored spelling of a variant, by each of its other spellings."""


class GateConfig(_ConfigSection):
    max_rejected_share: float = Field(default=0.2, ge=0, le=1)
    max_garbled_share: float = Field(default=0.2, ge=0, le=1)


class RetrainConfig(_ConfigSection):
    doccano_offsets: Literal["auto", "utf-16", "code-points"] = "auto"
    min_new_labels: int = Field(default=30, ge=1)
    epochs: int = Field(default=6, ge=1)
    learning_rate: float | None = Field(default=None, gt=0)
    rehearsed_reviews: int = Field(default=1500, ge=0)
    min_test_rows: int = Field(default=40, ge=1)
    max_recall_drop: float = Field(default=0, ge=0, le=1)
    min_agreement: float = Field(default=0.9, ge=0, le=1)
    min_kept: float = Field(default=0.7, ge=0, le=1)
    max_star_drop: float = Field(default=0.05, ge=0, le=1)


class AirflowConfig(_ConfigSection):
    schedule: str = "0 2 * * *"
    labels_schedule: str = "*/10 * * * *"
    timezone: Annotated[str, _build_lookup_validator(ZoneInfo)] = "UTC"
    connection: str = "absa_spark"
    pool: str = "absa_gpu"
    retries: int = Field(default=2, ge=0)
    retry_minutes: float = Field(default=5, ge=0)
    timeout_hours: float = Field(default=6, gt=0)
    settle_seconds: float = Field(default=120, ge=0)
    shard_characters: int = Field(default=20_000_000, gt=0)
    notify_of_rises: bool = False
    notifier: str | None = None
    notifier_arguments: dict[str, Any] = {}


class Config(_ConfigSection):
    warehouse: str | None = None
    inbox: str | None = None
    label_inbox: str | None = None
    model: str | None = None
    aspect_model: str | None = None
    review_model: str | None = None
    device: str = "auto"
    master: str = "local[*]"
    spark: dict[str, str | int | float | bool] = {}
    executor_wait_seconds: float = Field(default=900, gt=0)
    report_language: Literal["en", "zh"] | None = None
    keep_commits: int = Field(default=10, ge=1)
    gate: GateConfig = GateConfig()
    retrain: RetrainConfig = RetrainConfig()
    airflow: AirflowConfig = AirflowConfig()
    sources: dict[Annotated[str, AfterValidator(_validate_source_name)], SourceConfig] = {}


def load_config(path: Path | None = None, **overrides: Any) -> Config:
    """Read `path`, else $ABSA_CONFIG, else ./absa.toml if it exists. `overrides` that are not None take precedence."""
    if not path and (environment_path := os.environ.get("ABSA_CONFIG")):
        path = Path(environment_path)
    content: dict[str, Any] = {}
    if path or DEFAULT_CONFIG_FILE.is_file():
        path = path or DEFAULT_CONFIG_FILE
        try:
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise AbsaError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
        for key in ("warehouse", "inbox", "label_inbox", *MODEL_KEYS):
            value = content.get(key)
            if isinstance(value, str) and _is_local_path(value):
                content[key] = os.path.normpath(path.absolute().parent / Path(value).expanduser())
        content = _validate_config(content, f"{path}: ").model_dump()
    return _validate_config(content | {key: value for key, value in overrides.items() if value is not None})


def override_settings(settings: SourceConfig, overrides: Mapping[str, Any]) -> SourceConfig:
    """Return a copy of `settings` with `overrides` applied. `columns` is merged field by field."""
    content = settings.model_dump() | dict(overrides) | {"columns": settings.columns | overrides.get("columns", {})}
    return _validate_section(SourceConfig, content)


def validate_source_name(name: str) -> None:
    """Raise AbsaError unless `name` can be the name of a source."""
    _validate_config({"sources": {name: {}}})


def _is_local_path(value: str) -> bool:
    return not (value == "bundled" or is_version_name(value) or "://" in value)


def _validate_config(content: dict[str, Any], message_prefix: str = "") -> Config:
    return _validate_section(Config, content, message_prefix)


def _validate_section[Section: BaseModel](
    model: type[Section], content: dict[str, Any], message_prefix: str = ""
) -> Section:
    """Return `content` as a `model`. Raise AbsaError for its first invalid key."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(str(segment) for segment in first_error["loc"] if segment != "[key]")
        cause = "there is no such setting" if first_error["type"] == "extra_forbidden" else first_error["msg"]
        raise AbsaError(f"{message_prefix}{key}: {cause.removeprefix('Value error, ')}.") from None
