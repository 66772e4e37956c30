"""A class data sharing archive of the classes that Spark loads in a run, which reduces JVM startup time.

`python -m absa_jobs.class_archive DUMP...` loads the dumps into a temporary warehouse, unless the archive is current.
"""

import os
import sys
import tempfile
from pathlib import Path

from absa_jobs.config import Config
from absa_jobs.spark.java import get_class_archive_path
from absa_jobs.spark.settings import FAST_STARTUP_JVM_OPTIONS, JAVA_OPTIONS_KEY

_CONFIG_DIRECTORY_VARIABLES = ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "YARN_CONF_DIR")
"""Spark adds these directories to the class path, and Java cannot archive a class path that contains a directory."""


def create_class_archive(dump_paths: list[str], archive_path: Path) -> None:
    """Run the pipeline on `dump_paths`, write the loaded classes to `archive_path`, and delete stale archives."""
    from pyspark import SparkContext

    from absa_jobs.pipeline.stages import run_pipeline

    for variable in _CONFIG_DIRECTORY_VARIABLES:
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory(dir=archive_path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, archive_path.name)
        jvm_options = f'{FAST_STARTUP_JVM_OPTIONS} "-XX:ArchiveClassesAtExit={temporary_path}"'
        run_pipeline(
            dump_paths, Config(warehouse=f"{temporary_directory}/warehouse", spark={JAVA_OPTIONS_KEY: jvm_options})
        )
        # The JVM writes the archive on exit, and it exits when its stdin is closed.
        assert SparkContext._gateway is not None
        SparkContext._gateway.proc.communicate()
        if not temporary_path.exists():
            sys.exit(f"The JVM wrote no class archive to {temporary_path} (-XX:ArchiveClassesAtExit).")
        for stale_archive in archive_path.parent.glob("spark-classes-*.jsa"):
            stale_archive.unlink()
        temporary_path.replace(archive_path)


if __name__ == "__main__" and not get_class_archive_path().exists():
    print("Archiving Spark's classes for a quicker start")
    create_class_archive(sys.argv[1:], get_class_archive_path())
