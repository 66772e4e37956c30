"""One-line descriptions of Spark failures whose cause is the environment."""

import os
import re
import resource
import signal

from absa_jobs.spark.environment import JVM_OPTION_VARIABLES
from absa_jobs.spark.java import find_java, get_java_version
from absa_jobs.spark.jvm import wait_for_jvm_exit
from absa_schemas.errors import AbsaError

_MIN_JAVA_VERSION = 17
_JVM_EXIT_TIMEOUT_SECONDS = 2
_UNINFORMATIVE_LINE = re.compile(
    r"\s|$|#$|WARNING:|(NOTE: )?Picked up |\S+ \S+ (INFO|WARN) |Using Spark's default|Setting |To adjust "
    r"|Error occurred during initialization|An error occurred while calling"
)
_MEMORY_ADVICE = "Add memory, or run fewer tasks at once, as with --master 'local[2]'."
_MESSAGE_BY_PATTERN = {
    r"java\.lang\.OutOfMemoryError: (.*)": (
        "Spark's JVM ran out of memory ({}). Increase spark.driver.memory, or spark.executor.memory on a cluster."
    ),
    r"(?m)^[\w.]*MemoryError\b": f"a Python worker ran out of memory. {_MEMORY_ADVICE}",
    r"Python worker exited unexpectedly": (
        f"a Python worker crashed or was killed, which usually means that memory ran out. {_MEMORY_ADVICE}"
    ),
    r"No space left on device|Disk quota exceeded": (
        "no space left on the device of the warehouse or of spark.local.dir. "
        "Free some space, then run the same command again."
    ),
    r"(?m)^PermissionError: (.*)": "a Spark task was denied access: {}.",
}


def describe_startup_failure(error: Exception, launcher_output: str) -> str:
    """Return why Spark did not start. `launcher_output` is what its scripts and JVM printed before `error`."""
    java = find_java()
    java_version = get_java_version(java)
    if java_version is not None and java_version < _MIN_JAVA_VERSION:
        return f"{java} is Java {java_version}, and Spark needs Java {_MIN_JAVA_VERSION} or later."
    if jvm_exit := _describe_jvm_exit(error):
        return jvm_exit
    # If the JVM exits before the handshake, pyspark's error has no cause.
    report = launcher_output if "JAVA_GATEWAY_EXITED" in str(error) else str(error)
    lines = [line for line in report.splitlines() if not _UNINFORMATIVE_LINE.match(line)]
    root_causes = [line for line in lines if line.startswith("Caused by: ")]
    cause = next(iter(root_causes[-1:] + lines), f"{java} exited without a message")
    cause = re.sub(r'^(Caused by: |Exception in thread "main" |: |# )', "", cause).rstrip(".")
    option_variables = [variable for variable in JVM_OPTION_VARIABLES if os.environ.get(variable)]
    options_note = f" Java also takes options from {', '.join(option_variables)}." if option_variables else ""
    return f"{cause}.{_describe_memory_limit()}{options_note}"


def describe_job_failure(error: Exception) -> str | None:
    """Return the cause of `error` from a Spark job, or None if it is a bug, which needs its traceback."""
    # An executor's exception reaches the driver as text, inside a Java stack trace. The last in a chain was raised.
    report = str(error)
    class_names = "|".join(map(re.escape, _list_class_names(AbsaError)))
    if messages := re.findall(rf"(?:{class_names}): (.*)", report):
        return str(messages[-1])
    for pattern, message in _MESSAGE_BY_PATTERN.items():
        if match := re.search(pattern, report):
            return message.format(*match.groups()) + _describe_memory_limit()
    return _describe_jvm_exit(error)


def _describe_jvm_exit(error: Exception) -> str | None:
    """Return how the JVM ended, or None if it is running. Its sockets close shortly before its status is available."""
    from py4j.protocol import Py4JError

    may_be_disconnected = isinstance(error, Py4JError | ConnectionError | EOFError)
    return_code = wait_for_jvm_exit(_JVM_EXIT_TIMEOUT_SECONDS if may_be_disconnected else 0)
    if return_code is None:
        return None
    if return_code == -signal.SIGKILL:
        return f"Spark's JVM was killed by SIGKILL, which Linux sends when memory runs out. {_MEMORY_ADVICE}"
    # The JVM handles SIGTERM and SIGHUP, and exits with 128 + the signal number.
    if return_code < 0 or return_code - 128 in (signal.SIGTERM, signal.SIGHUP):
        return f"Spark's JVM was ended by {signal.Signals(abs(return_code) % 128).name}."
    return f"Spark's JVM exited with status {return_code}.{_describe_memory_limit()}"


def _describe_memory_limit() -> str:
    limit_bytes = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit_bytes == resource.RLIM_INFINITY:
        return ""
    return f" Virtual memory is limited by `ulimit -v {limit_bytes // 1024}`; raise or remove that limit."


def _list_class_names(base_class: type[BaseException]) -> list[str]:
    """Return the names of `base_class` and its subclasses, as a traceback prints them."""
    subclass_names = [name for subclass in base_class.__subclasses__() for name in _list_class_names(subclass)]
    return [f"{base_class.__module__}.{base_class.__qualname__}", *subclass_names]
