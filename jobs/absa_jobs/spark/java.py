"""The Java runtime that Spark uses, and the path of its class archive."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from absa_jobs.storage.hashing import hash_values
from absa_schemas.errors import AbsaError


def get_class_archive_path() -> Path:
    """Return the class archive path for the installed Java and Spark. An archive is valid only for that pair."""
    installation_hash = hash_values(find_java().stat().st_mtime_ns, version("pyspark"))
    return Path(sys.prefix, f"spark-classes-{installation_hash}.jsa")


def configure_java_environment() -> Path:
    """Update JAVA_HOME and PATH so that Spark's scripts run the executable from `find_java`. Return its path."""
    java = find_java()
    if Path(os.environ.get("JAVA_HOME", ""), "bin/java") != java:
        os.environ.pop("JAVA_HOME", None)
        if shutil.which("java") != str(java):
            os.environ["PATH"] = f"{java.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    return java


def find_java() -> Path:
    """Return the `java` executable that `make setup` put in `sys.prefix`, else the one in JAVA_HOME, else on PATH."""
    java_homes = [str(Path(sys.prefix, "java")), os.environ.get("JAVA_HOME")]
    bin_directories = [f"{java_home}/bin" for java_home in java_homes if java_home]
    search_path = os.pathsep.join([*bin_directories, os.environ.get("PATH", "")])
    if executable := shutil.which("java", path=search_path):
        return Path(executable)
    raise AbsaError(
        "Spark needs Java 17 or later, and no `java` was found in JAVA_HOME or on PATH. "
        "Run `make setup`, or install OpenJDK."
    )


def get_java_version(java: Path) -> int | None:
    """Return the major version of the executable `java`, or None if it does not print one."""
    try:
        process = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace", check=False)
    except OSError:
        return None
    # Java 8 calls itself 1.8.
    match = re.search(r'version "(?:1\.)?(\d+)', process.stderr)
    return int(match[1]) if match else None
