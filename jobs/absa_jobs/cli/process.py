"""The standard streams and the signals of the `absa` process."""

import io
import os
import signal
import sys
import threading
from collections.abc import Buffer, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from types import FrameType
from typing import TextIO


class OutputClosedError(BrokenPipeError):
    """The reader of stdout, such as `head`, has exited."""


class _StandardFile(io.FileIO):
    """stdout or stderr. After a failed write it discards all output, so that the final flush succeeds."""

    def __init__(self, descriptor: int, stop_on_broken_pipe: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._stop_on_broken_pipe = stop_on_broken_pipe

    def write(self, data: Buffer) -> int:
        try:
            return super().write(data)
        except OSError as error:
            _redirect_to_null_device(self.fileno())
            if not isinstance(error, BrokenPipeError):
                raise OSError(f"the output cannot be written: {error.strerror}") from None
            if self._stop_on_broken_pipe:
                raise OutputClosedError from None
            return super().write(data)


def _redirect_to_null_device(descriptor: int) -> None:
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    if null_descriptor == descriptor:
        os.set_inheritable(descriptor, True)
    else:
        os.dup2(null_descriptor, descriptor)
        os.close(null_descriptor)


def open_closed_streams() -> None:
    """Open the null device for each closed standard stream, whose descriptor the next opened file would receive."""
    for descriptor, (name, mode) in enumerate([("stdin", "r"), ("stdout", "w"), ("stderr", "w")]):
        if getattr(sys, name) is None:
            _redirect_to_null_device(descriptor)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace", closefd=False))


@contextmanager
def guard_output_streams(stop_on_broken_pipe: bool) -> Iterator[None]:
    """Write stdout as UTF-8, and discard the output of a stream whose reader has exited.

    With `stop_on_broken_pipe`, a write to such a stdout raises OutputClosedError instead.
    """
    with ExitStack() as stack:
        if sys.stdout is sys.__stdout__ and sys.stdout:
            stack.enter_context(redirect_stdout(_wrap_stream(sys.stdout, "utf-8", stop_on_broken_pipe)))
        if sys.stderr is sys.__stderr__ and sys.stderr:
            stack.enter_context(redirect_stderr(_wrap_stream(sys.stderr, sys.stderr.encoding, False)))
        yield


def _wrap_stream(stream: TextIO, encoding: str, stop_on_broken_pipe: bool) -> TextIO:
    stream.flush()
    buffer = io.BufferedWriter(_StandardFile(stream.fileno(), stop_on_broken_pipe))
    line_buffering = bool(stream.line_buffering or getattr(stream, "write_through", False))
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=line_buffering)


@contextmanager
def interrupt_on_signals() -> Iterator[list[int]]:
    """Raise KeyboardInterrupt on SIGINT, SIGTERM and SIGHUP, so that cleanup runs. Yield the signals received."""
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    with ExitStack() as stack:
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # An ignored signal stays ignored, as `nohup` requires.
            is_ignored = signal.getsignal(signal_number) is signal.SIG_IGN
            if threading.current_thread() is threading.main_thread() and not is_ignored:
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, raise_interrupt))
        yield received_signals
