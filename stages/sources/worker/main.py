"""A decode worker: `python -m headrace.stages.sources.worker.main SOCKET PARENT_PID`.

Each descriptor that arrives on the socket is a job, and gets a thread. Sources never appear among the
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

# Files are decoded flat out on every core, which would keep the process that feeds the device waiting.
_NICENESS = 5
_GOODBYE_SECONDS = 0.3  # for readers to take leave of their cameras


def run_job(descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as connection, contextlib.suppress(HungUp):
        connection.setblocking(True)
        link = PipelineLink(connection)
        emitter = Emitter(link.receive_job(), link)
        is_heavy = not emitter.job.live and emitter.job.gpu is None
        if is_heavy and sys.platform == "linux":  # where it applies to this thread alone
            os.nice(_NICENESS)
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


def serve(control: socket.socket, parent: int) -> None:
    # The socket may outlive the parent, in a process that the parent has forked.
    control.settimeout(1.0)
    while os.getppid() == parent:
        with contextlib.suppress(TimeoutError):
            data, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not data:
                return
            for descriptor in descriptors:
                threading.Thread(target=run_job, args=(descriptor,), daemon=True).start()


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    serve(control, int(sys.argv[2]))
    deadline = time.monotonic() + _GOODBYE_SECONDS
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.005)
    os._exit(0)  # finalising the interpreter could close a container under a thread that still reads it


if __name__ == "__main__":
    main()
