"""Lets a run outlive its terminal, and the reader of its log."""

from __future__ import annotations

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO


class ForgivingStream:
    """A stream on which text that cannot be written is lost, and raises nothing."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiven():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiven():
            self._stream.flush()

    @contextmanager
    def _forgiven(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes once more as it exits, and a failure there would change the status.
            if error.errno in (errno.EPIPE, errno.EIO):
                with Path(os.devnull).open("w") as nowhere:
                    os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def outliving_terminal() -> Iterator[None]:
    """Ignores SIGHUP as `nohup` does, for child processes too, and forgives failed output."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
                signal.signal(signal.SIGHUP, signal.SIG_IGN)
                restore.callback(signal.signal, signal.SIGHUP, signal.SIG_DFL)
            for name in ("stdout", "stderr"):
                if stream := getattr(sys, name):
                    restore.callback(setattr, sys, name, stream)
                    setattr(sys, name, ForgivingStream(stream))
        yield
