"""The directory layout of Spark and Hive output: partition values, and the files that are not data."""

import re
from urllib.parse import unquote

from absa_jobs.storage.location import Location

PART_FILE_NAME = re.compile(r"part-(?:[mr]-)?\d{5}.*|\d{6}_\d+(?:_copy_\d+)?(?:\.\w+)?")
"""The name of one task's output, which may have no extension."""
MARKER_PATH = re.compile(
    r"(?:^|/)(?:_SUCCESS|_(?:common_)?metadata|_(?:committed|started)_\w+|_spark_metadata/.*|[^/]*_\$folder\$)$"
)
UNCOMMITTED_DIRECTORY = re.compile(r"(?:^|/)(?:_temporary|__magic[^/]*|_tmp\.[^/]*|_task_tmp\.[^/]*)(?=/)")
_PARTITION_DIRECTORY = re.compile(r"([^\W\d]\w*)=([^=]*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parse_partition_values(file: Location) -> dict[str, str]:
    """Return the values of the consecutive `column=value` directories that directly contain `file`."""
    values: dict[str, str] = {}
    for directory_name in reversed(file.uri.split("/")[:-1]):
        match = _PARTITION_DIRECTORY.fullmatch(directory_name)
        if not match:
            break
        values.setdefault(match[1], "" if match[2] == _NULL_PARTITION else unquote(match[2]))
    return dict(sorted(values.items()))
