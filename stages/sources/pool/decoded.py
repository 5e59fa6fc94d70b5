"""The reader of every source that FFmpeg decodes: it runs one job at a time in a worker."""

import contextlib
import errno
import functools
import math
import socket
from collections.abc import Callable
from pathlib import Path

import trio

from headrace.errors import DeviceError, SourceError
from headrace.log import get_logger
from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item
from headrace.pipeline.readers import Disconnected
from headrace.stages.clips.packets import Header, Packets, Unrecordable
from headrace.stages.clips.recorder import Recorder
from headrace.stages.pictures.picture import Picture, PictureLayout
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.cursor import Cursor
from headrace.stages.sources.pool.hardware import Chooser, DecoderChoice
from headrace.stages.sources.pool.memory import Slab, Slabs
from headrace.stages.sources.pool.workers import Workers
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker import messages
from headrace.stages.sources.worker.messages import Allowance, Job, Position
from headrace.system import native

log = get_logger(__name__)

_CLOSING_SECONDS = 5.0
_LAP_PAUSE_SECONDS = 0.01
_BATCHES_AT_ONCE = 3  # among which a file's buffers are shared, so that decoding goes on while the model runs
_SECONDS_AHEAD_WITH_CLIPS = 10.0
_UNUSED_OPTIONS = "FFmpeg has no use for them with this source. For ss, t, to and r, use start, end and fps"
_LastWord = messages.NeedMemory | messages.Ended | messages.Failed  # after these a worker waits, or is done


@functools.lru_cache(maxsize=256)
def _interned(layout: PictureLayout) -> PictureLayout:
    """Caches look a layout up for every frame, and the same object is found much sooner than an equal one."""
    return layout


class _Loan:
    """One slab in one job. It goes back to the pool when neither the worker nor any frame holds it."""

    def __init__(
        self, slabs: Slabs, need: messages.NeedMemory, connection: socket.socket, source: Source
    ) -> None:
        self._slabs = slabs
        self._connection: socket.socket | None = connection
        self.slab = slabs.take(need.block_bytes * need.blocks)
        self._block_bytes = need.block_bytes
        self._holders = 1  # the worker
        self._returned: list[int] = []
        self._worth_sending = 1 if source.is_live else messages.run_length(need.blocks)
        self._source = source
        self._format: messages.Format | None = None
        self._captures: dict[int, Capture] = {}  # by lease

    def lend(self, leases: list[int], form: messages.Format) -> list[Capture]:
        if form is not self._format:
            self._format, self._captures = form, {}
        self._holders += len(leases)
        return [self._captures.get(lease) or self._new_capture(lease, form) for lease in leases]

    def _new_capture(self, lease: int, form: messages.Format) -> Capture:
        offset = lease * self._block_bytes
        picture = Picture(self.slab.part(offset, form.size), _interned(form.layout))
        self._captures[lease] = Capture(picture, self._source)
        return self._captures[lease]

    def take_back(self, leases: list[int]) -> None:
        self._returned += leases
        if self._connection is not None and len(self._returned) >= self._worth_sending:
            with contextlib.suppress(OSError):  # the job has ended, which its reader finds out for itself
                self._connection.send(bytes(self._returned))
            self._returned.clear()
        self._let_go(len(leases))

    def end(self) -> None:
        """The worker will write here no more."""
        self._connection = None
        self._let_go(1)

    def _let_go(self, count: int) -> None:
        self._holders -= count
        if not self._holders:
            self._slabs.give_back(self.slab)
            del self.slab, self._captures  # a closed pipeline's channels may still hold its frames


class DecodedReader:
    def __init__(
        self,
        source: Source,
        workers: Workers,
        shares: Callable[[Source], tuple[Allowance, int]],
        cursor: Cursor,
    ) -> None:
        self._source, self._workers, self._shares = source, workers, shares
        self._cursor = cursor
        self._chooser = Chooser(source, workers.hardware)
        self._deaths_seen = 0
        self._has_seen_all = not cursor.position.frame  # or else it comes from another pipeline
        self._is_opening = self._has_warned = False
        self._loan: _Loan | None = None
        self._opened: messages.Opened | None = None
        self._format: messages.Format | None = None
        self._label = source.label
        self.recorder: Recorder | None = None  # to be set before reading, for clips

    async def read(self, stream: Intake[Capture]) -> None:
        source, cursor = self._source, self._cursor
        if cursor.is_recording is False:
            cursor.begin_lap(stream, cursor.time_away)
        while True:
            before = stream.received - stream.skipped
            ended = await self._run_job(stream)
            if not (cursor.is_recording or ended.is_at_end) and source.may_be_a_camera:
                raise Disconnected("the connection was closed")
            if not source.loop:
                stream.total = stream.received
                return
            # Each lap has buffers of its own, so nothing else holds back a file that fits into them.
            while len(stream.waiting) > stream.received - stream.skipped - before:
                await trio.sleep(_LAP_PAUSE_SECONDS)
            cursor.begin_lap(stream, ended.step)

    def _job(self, stream: Intake[Capture], choice: DecoderChoice) -> Job:
        source, cursor = self._source, self._cursor
        allowance, open_streams = self._shares(source)
        if source.clips and source.fps and not source.is_live:  # the packets between its frames are kept too
            most = max(allowance.least, math.ceil(_SECONDS_AHEAD_WITH_CLIPS * source.fps))
            allowance = allowance._replace(most=min(allowance.most, most), spare=0)
        has_started = cursor.is_recording is False and cursor.position.frame > 0
        has_failed_to_open, self._is_opening = self._is_opening, True
        return Job(
            kind=source.kind,
            location=cursor.location,
            options=dict(source.options),
            hwaccel=choice.hwaccel,
            timeout=source.timeout,
            threads=max(1, self._workers.size // max(math.ceil(open_streams * choice.share_on_cores), 1)),
            live=source.is_live,
            fps=source.fps,
            start=0.0 if has_started else source.start,
            allowance=allowance,
            origin=cursor.lap.origin,
            gap=cursor.lap.gap,
            resume=cursor.position.frame,
            end=source.end,
            format=source.format,
            is_undamaged=self._has_seen_all and not stream.damaged,
            has_failed_to_open=has_failed_to_open,
            gpu=choice.gpu,
            absolute_frames=source.absolute_frames,
            clips_before=source.clips.before if source.clips else None,
        )

    async def _run_job(self, stream: Intake[Capture]) -> messages.Ended:
        try:
            while True:  # until a job ends without being moved to another decoder
                with self._chooser.job() as choice:
                    return await self._converse(stream, choice)
        except (ConnectionError, trio.ClosedResourceError, EOFError):
            self._deaths_seen += 1
            raise Disconnected(
                "its decode worker died. If that recurs, the video may crash the decoder"
            ) from None
        except OSError as error:
            remedy = (
                "Raise `ulimit -n`, or lower max_open" if error.errno == errno.EMFILE else "Free some memory"
            )
            raise Disconnected(f"no decoder could be set up ({error.strerror}). {remedy}") from None

    async def _converse(self, stream: Intake[Capture], choice: DecoderChoice) -> messages.Ended:
        ours, theirs = native.socket_pair()
        connection = trio.socket.from_stdlib_socket(ours)
        try:
            worker = self._workers.choose(
                self._deaths_seen, for_gpu=choice.gpu is not None, is_live=self._source.is_live
            )
        except OSError:
            connection.close()
            theirs.close()
            raise
        try:
            await worker.hand_over(theirs)
            await trio.SocketStream(connection).send_all(messages.encode(self._job(stream, choice)))
            return await self._listen(stream, ours, connection)
        except trio.BrokenResourceError:
            raise EOFError from None
        finally:
            loan, self._loan = self._loan, None
            # Opening a URL may use up its timeout twice: to connect, and to probe.
            patience = _CLOSING_SECONDS + (2 * self._source.timeout if self._source.kind == "network" else 0)
            self._workers.retire(worker, connection, patience, loan.end if loan else lambda: None)

    async def _listen(
        self, stream: Intake[Capture], raw: socket.socket, connection: trio.socket.SocketType
    ) -> messages.Ended:
        hear = functools.partial(self._hear, stream, raw, bytearray())
        while True:
            match message := await self._workers.switchboard.listen(raw, hear):
                case messages.NeedMemory():
                    await self._lend_memory(stream, message, raw, connection)
                case messages.Ended():
                    return message
                case messages.Failed(needs_software=True):
                    self._chooser.leave_gpu()
                case messages.Failed():
                    raise (Disconnected if message.may_retry else SourceError)(message.reason)

    def _hear(self, stream: Intake[Capture], raw: socket.socket, received: bytearray) -> _LastWord | None:
        if not (data := raw.recv(2**16 if self.recorder is None else 2**18)):
            raise EOFError
        received += data
        for message in messages.decode_whole(received):
            if isinstance(message, list):
                self._offer(stream, message)
            elif isinstance(message, _LastWord):
                return message
            else:
                self._take_note(stream, message)
        return None

    async def _lend_memory(
        self,
        stream: Intake[Capture],
        need: messages.NeedMemory,
        raw: socket.socket,
        connection: trio.socket.SocketType,
    ) -> None:
        outgrown, self._loan = self._loan, self._new_loan(need, raw)
        if outgrown is not None:
            outgrown.end()
        if not stream.policy.live:
            stream.share_of_a_batch = math.ceil(need.blocks / _BATCHES_AT_ONCE)
        slab, opened = self._loan.slab, self._opened
        if opened is not None and opened.hwaccel is not None:
            way = ", through the host" if isinstance(slab, Slab) else ""
            stream.decoder = f"{opened.decoder} ({opened.hwaccel}{way})"
        if isinstance(slab, Slab) and (prepare := self._workers.slabs.prepare):
            await trio.to_thread.run_sync(prepare, slab.bytes, abandon_on_cancel=True)
        gpu_bytes = 0 if isinstance(slab, Slab) else slab.size
        await connection.wait_writable()
        native.send_memory(raw, slab.descriptor, messages.GPU_BYTES.pack(gpu_bytes))

    def _new_loan(self, need: messages.NeedMemory, raw: socket.socket) -> _Loan:
        if need.on_gpu:
            try:
                return _Loan(self._workers.hardware.slabs, need, raw, self._source)
            except DeviceError as error:
                log.info("frames go through the host", source=self._source.label, reason=str(error))
        return _Loan(self._workers.slabs, need, raw, self._source)

    def _offer(self, stream: Intake[Capture], run: messages.Run) -> None:
        loan, label, cursor = self._loan, self._label, self._cursor
        assert loan is not None and self._format is not None
        _, last_frame, last_time, _ = run[-1]
        cursor.advance(stream, Position(last_frame + 1, last_time), len(run))
        self._chooser.reached(last_frame, is_intact=self._has_seen_all and not stream.damaged)
        captures = loan.lend([lease for lease, _, _, _ in run], self._format)
        is_dated = stream.policy.live or not cursor.is_recording
        cursor.offer(
            stream,
            [
                Item(stream, capture, frame, time, timestamp if is_dated else None, label, loan, lease)
                for capture, (lease, frame, time, timestamp) in zip(captures, run, strict=True)
            ],
        )

    def _take_note(self, stream: Intake[Capture], message: messages.Message) -> None:
        cursor = self._cursor
        match message:
            case messages.Opened():
                if message.unused_options and self._opened is None:
                    names = ", ".join(message.unused_options)
                    log.warning("options ignored", stream=stream.name, options=names, reason=_UNUSED_OPTIONS)
                self._opened, cursor.is_recording = message, message.is_recording
                if message.hwaccel is None:  # otherwise it depends on where the frames go
                    stream.decoder = message.decoder
                self._chooser.opened(message)
                stream.total = None if self._source.loop else message.total
                self._is_opening = False
                if message.warning and not self._has_warned:
                    self._has_warned, (event, reason) = True, message.warning
                    log.warning(event, stream=stream.name, reason=reason)
            case messages.Format():
                self._format = message
                if message.file_name is not None:
                    self._label = str(Path(stream.source, message.file_name))
            case messages.Progress():
                stream.signs_of_life += 1
                if message.position.frame >= cursor.position.frame and message.position != cursor.position:
                    cursor.advance(stream, message.position, 0)
            case messages.Lost():
                cursor.advance(stream, Position(message.frame + 1, cursor.position.time), 1)
                stream.lose(f"Cannot read frame {message.frame} of {stream.source}: {message.reason}.")
            case Header() if self.recorder:
                self.recorder.begin(cursor.lap.origin.time, message)
            case Packets() if self.recorder:
                self.recorder.add(message.packets)
            case Unrecordable() if self.recorder:
                self.recorder.refuse(message.reason)
            case messages.DamagedPacket():
                stream.damaged += 1
                if stream.damaged == 1:
                    log.warning("damaged packet; decoding goes on", stream=stream.name)
