"""A decode worker: `python -m headrace.stages.sources.worker.main PARENT_PID`, started with a socket.

Each socket that arrives on that one is a job, and gets a thread and a receipt. Sources never appear among the
arguments, where other users could read their passwords.
"""

import contextlib
import os
import socket
import sys
import threading
import time

from headrace.errors import SourceError
from headrace.stages.sources.worker.emitter import Emitter
from headrace.stages.sources.worker.link import HungUp, PipelineLink
from headrace.stages.sources.worker.playback import play
from headrace.system import native

_GOODBYE_SECONDS = 0.3  # for readers to take leave of their cameras


def run_job(connection: socket.socket) -> None:
    with connection, contextlib.suppress(HungUp):
        connection.setblocking(True)
        link = PipelineLink(connection)
        emitter = Emitter(link.receive_job(), link)
        if not emitter.job.live and emitter.job.gpu is None:
            # Files are decoded flat out on every core, while the process that feeds the device must not wait.
            native.lower_thread_priority()
        try:
            play(emitter)
        except SourceError as error:
            emitter.fail(error)
        except Exception as error:
            # The whole text of an error from FFmpeg would quote the URL.
            text = getattr(error, "strerror", None) or str(error).replace(emitter.job.location, "the source")
            emitter.fail(SourceError(f"its decoder raised {type(error).__name__}: {text}"))
        finally:
            link.release_memory()
        link.wait_for_hang_up()


def serve(control: socket.socket, parent: int) -> None:
    # The socket may outlive the parent, in a process that the parent has forked.
    control.settimeout(1.0)
    while native.is_parent_alive(parent):
        with contextlib.suppress(TimeoutError):
            if (connection := native.receive_socket(control)) is None:
                return
            control.send(b".")
            threading.Thread(target=run_job, args=(connection,), daemon=True).start()


def main() -> None:
    control = native.socket_from_parent()
    with contextlib.suppress(ConnectionError):
        serve(control, int(sys.argv[1]))
    deadline = time.monotonic() + _GOODBYE_SECONDS
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.005)
    os._exit(0)  # finalising the interpreter could close a container under a thread that still reads it


if __name__ == "__main__":
    main()
