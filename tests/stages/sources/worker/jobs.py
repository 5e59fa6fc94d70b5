"""Run a worker's job in this process, with any number of cores, and keep all that it sends."""

import contextlib
import zlib
from types import SimpleNamespace

from headrace.errors import SourceError
from headrace.stages.sources.worker import decoder, messages
from headrace.stages.sources.worker.emitter import Emitter
from headrace.stages.sources.worker.playback import play


class _Link:
    def __init__(self, on_frame):
        self.frames, self.others, self._on_frame = [], [], on_frame

    def store(self, planes, allowance):
        layout, luma = planes.layout, memoryview(planes.planes[0])
        stride = layout.components[0].row_stride
        rows = b"".join(luma[row * stride :][: layout.width] for row in range(layout.height))
        return zlib.crc32(rows), layout.upright_size, layout.pixel_aspect

    def send_frame(self, frame, may_wait):
        content, index, time, _ = frame
        self.frames.append((index, round(time, 6), content))
        self._on_frame(index)

    def send(self, message):
        self.others.append(message)

    def listen(self, seconds=0):
        pass

    def copying_on_threads(self, cores):
        return contextlib.nullcontext()


def run_job(path, cores=1, on_frame=lambda index: None, **settings):
    usual = {
        "kind": "file",
        "location": str(path),
        "options": {},
        "hwaccel": None,
        "timeout": 10,
        "threads": cores,
        "live": False,
        "fps": None,
        "start": 0.0,
        "allowance": None,
        "origin": messages.Position(),
        "gap": 0.0,
        "resume": 0,
    }
    emitter = Emitter(messages.Job(**usual | settings), link := _Link(on_frame))
    try:
        play(emitter)
    except SourceError as error:
        emitter.fail(error)
    *_, progress, last_word = link.others
    return SimpleNamespace(
        frames=link.frames,
        received=progress.position.frame,
        lost=[each.frame for each in link.others if isinstance(each, messages.Lost)],
        damaged=sum(isinstance(each, messages.DamagedPacket) for each in link.others),
        error=getattr(last_word, "reason", None),
    )


def count_decoding(monkeypatch):
    """A list that gets each decoded frame's decoder."""
    decoders, decode = [], decoder.Decoder.decode

    def counting(self, step):
        outputs = decode(self, step)
        decoders.extend(self for each in outputs if isinstance(each, decoder.Decoded))
        return outputs

    monkeypatch.setattr(decoder.Decoder, "decode", counting)
    return decoders
