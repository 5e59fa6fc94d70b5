"""A tracker that answers pickled questions: `python -m headrace.stages.tracking.service PARENT_PID`.

It is started with a socket, and reads its settings there. Then it says that it is ready, and replies to each
question in turn. Streams are known by numbers.
"""

import contextlib
import pickle
import queue
import socket
import struct
import sys
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from headrace.stages.pictures.overlap import Indices
from headrace.stages.results.boxes import Boxes
from headrace.stages.tracking.batch import BatchTracker, Moment
from headrace.stages.tracking.settings import Tracker
from headrace.stages.tracking.stream import StreamTracks
from headrace.system import native
from headrace.system.children import HEADER, framed

READY = b"."
_BYTES_BETWEEN_CHECKPOINTS = 2**22  # of questions, which the asker keeps meanwhile
_QUESTIONS_OVER_CHECKPOINTS = 8  # in bytes, so that many streams' checkpoints stay a small part of the work


class Question(NamedTuple):
    moments: Sequence[Moment | None]
    boxes: Boxes | None
    brought: Mapping[Hashable, StreamTracks]  # by streams that were tracked elsewhere until now
    leaving: Sequence[int]  # streams that end after these frames


class Reply(NamedTuple):
    track_ids: Indices
    ended: list[tuple[int, ...]]
    left: Mapping[int, StreamTracks | None]
    checkpoint: bytes | None  # one question that does for a new Service what all have done for this one


class Service:
    def __init__(self, settings: Tracker) -> None:
        self._tracker = BatchTracker(settings)
        self._bytes_until_checkpoint = _BYTES_BETWEEN_CHECKPOINTS

    def reply(self, pickled: bytes) -> Reply:
        question: Question = pickle.loads(pickled)
        tracker, checkpoint = self._tracker, None
        tracker.streams.update(question.brought)
        boxes, ended = tracker.update(question.moments, question.boxes)
        left = {stream: tracker.forget(stream) for stream in question.leaving}
        self._bytes_until_checkpoint -= len(pickled)
        if self._bytes_until_checkpoint <= 0:
            checkpoint = pickle.dumps(Question((), None, tracker.streams, ()))
            self._bytes_until_checkpoint = max(
                _BYTES_BETWEEN_CHECKPOINTS, _QUESTIONS_OVER_CHECKPOINTS * len(checkpoint)
            )
        assert boxes.track_ids is not None
        return Reply(boxes.track_ids, ended, left, checkpoint)


def _receive(connection: socket.socket, messages: "queue.SimpleQueue[bytes | None]") -> None:
    """On a thread of its own, as the asker may send more before it reads a reply."""
    with contextlib.suppress(OSError, struct.error), connection.makefile("rb") as file:
        while True:
            (size,) = HEADER.unpack(file.read(HEADER.size))
            if len(body := file.read(size)) == size:
                messages.put(body)
    messages.put(None)


def serve(connection: socket.socket, parent: int) -> None:
    messages, service = queue.SimpleQueue[bytes | None](), None
    connection.setblocking(True)
    threading.Thread(target=_receive, args=(connection, messages), daemon=True).start()
    while native.is_parent_alive(parent):  # the socket may outlive it, in a process that it has forked
        with contextlib.suppress(queue.Empty):
            if (message := messages.get(timeout=1)) is None:
                return
            if service is None:
                service = Service(pickle.loads(message))
                connection.sendall(READY)
            else:
                connection.sendall(framed(pickle.dumps(tuple(service.reply(message)))))


if __name__ == "__main__":
    import lap  # noqa: F401  # or the first crowd would wait for it

    with contextlib.suppress(ConnectionError):
        serve(native.socket_from_parent(), int(sys.argv[1]))
