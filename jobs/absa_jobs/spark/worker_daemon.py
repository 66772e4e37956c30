"""Spark's Python daemon for local mode. It imports the slow modules once, before it forks its workers."""

import gc
import importlib
import sys

from absa_jobs.spark.environment import ignore_pandas_warning

_PRELOADED_MODULES = (
    "pyspark.worker",
    "pyspark.sql.pandas.serializers",
    "pyarrow.dataset",
    "pandas",
    "absa_jobs.scoring.shards",
)


def main() -> None:
    # The JVM prepends zipped copies of pyspark to sys.path. They have no bytecode, and each task rereads their index.
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    ignore_pandas_warning()
    for module_name in _PRELOADED_MODULES:
        importlib.import_module(module_name)
    # Workers run the garbage collector after each task, which would trigger copy-on-write of the preloaded modules.
    gc.freeze()
    importlib.import_module("pyspark.daemon").manager()


if __name__ == "__main__":
    main()
