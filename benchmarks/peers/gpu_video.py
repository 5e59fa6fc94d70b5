"""Files to boxes on an NVIDIA GPU: Headrace against decoding alone, and against a pipeline made by hand.

    python -m benchmarks.peers.gpu_video yolox_nano.onnx 720p.mp4

In that pipeline, a process for each file decodes into pinned shared memory. PyTorch converts, resizes and
runs the model in fp16, compiled and as a CUDA graph, on two streams. Both must give ONNX Runtime's boxes.
Needs the `test` extra, torch and torchvision. The clip must be YUV 4:2:0, with the colours of BT.601.
"""

import argparse
import collections
import itertools
import mmap
import multiprocessing
import statistics
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from torch.nn import functional

import headrace
from benchmarks import yolox_agreement as agreement
from benchmarks.peers import common, video
from benchmarks.peers.cuda_graphs import Captured, compiled, print_device
from benchmarks.streams.data_path import decoding_alone

BATCH, SLOTS_PER_FILE, CHECKED_FRAMES = 32, 2, 128
YUV_TO_BGR = [[1.164, 2.017, 0], [1.164, -0.392, -0.813], [1.164, 0, 1.596]]


def apply(op, x, *inputs, **attributes):
    """One of the ops in YOLOX's export."""
    strides, pads = attributes.get("strides"), attributes.get("pads", [])[:2]
    if op == "Conv":
        return functional.conv2d(x, *inputs, strides, pads, 1, attributes["group"])
    if op == "MaxPool":
        return functional.max_pool2d(x, attributes["kernel_shape"], strides, pads)
    if op == "Concat":
        return torch.cat([x, *inputs], attributes["axis"])
    if op == "Resize":
        return functional.interpolate(x, scale_factor=inputs[-1][2:])
    if op == "Slice":
        (start,), _, (axis,), (step,) = inputs
        return x[(slice(None),) * axis + (slice(start, None, step),)]
    if op == "Reshape":
        return x.reshape(len(x), *inputs[0][1:])
    if op == "Transpose":
        return x.permute(attributes["perm"])
    return getattr(torch, op.lower())(x, *inputs)


class Network(torch.nn.Module):
    """An ONNX file of YOLOX, from a batch of YUV planes to each cell's box, best score and class."""

    def __init__(self, path, script, width, height):
        super().__init__()
        graph, self.weights, self.constants = onnx.load(path).graph, torch.nn.ParameterDict(), {"": None}
        learnt = {name for node in graph.node if node.op_type == "Conv" for name in node.input}
        for tensor in graph.initializer:
            value = torch.tensor(onnx.numpy_helper.to_array(tensor))
            if tensor.name in learnt:
                self.weights[tensor.name.replace(".", "_")] = value.half()
            else:
                self.constants[tensor.name] = value.tolist()
        self.steps = [
            (
                node.op_type,
                [name.replace(".", "_") if name in learnt else name for name in node.input],
                {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute},
                node.output[0],
            )
            for node in graph.node
        ]
        self.side, self.width, self.height = script.input.shape[-1], width, height
        self.ratio = self.side / max(width, height)
        self.cells = torch.nn.Buffer(torch.tensor(script.cells).float())

    def forward(self, planes):
        size, area = (
            (round(self.height * self.ratio), round(self.width * self.ratio)),
            self.width * self.height,
        )
        luma = planes[:, :area].view(-1, 1, self.height, self.width)
        chroma = planes[:, area:].view(-1, 2, self.height // 2, self.width // 2)
        luma, chroma = (
            functional.interpolate(each.float(), size, mode="bilinear") for each in (luma, chroma)
        )
        y, u, v = luma[:, 0] - 16, chroma[:, 0] - 128, chroma[:, 1] - 128
        x = torch.stack([a * y + b * u + c * v for a, b, c in YUV_TO_BGR], 1).clamp(0, 255).half()
        x = functional.pad(x, (0, self.side - size[1], 0, self.side - size[0]), value=114)
        values = {**self.constants, **self.weights, "images": x}
        for op, inputs, attributes, output in self.steps:
            values[output] = apply(op, *(values[name] for name in inputs), **attributes)
        rows = values["output"].float()
        scores, classes = rows[..., 5:].max(2)
        sizes = rows[..., 2:4].exp() * self.cells[:, 2:] / self.ratio
        corners = (rows[..., :2] + self.cells[:, :2]) * self.cells[:, 2:] / self.ratio - sizes / 2
        return torch.dstack([corners, corners + sizes, scores * rows[..., 4], classes.float()])


def decode(clip, slots, free, ready):
    def laps():
        while True:
            with av.open(str(clip)) as container:
                container.streams.video[0].codec_context.thread_count = 1
                yield from container.decode(video=0)

    frames = laps()
    for slot in iter(free.get, None):
        for row, frame in zip(slots[slot], frames, strict=False):
            for plane in frame.planes:
                lines = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
                row[: lines.size].reshape(lines.shape)[:], row = lines, row[lines.size :]
        ready.put(slot)


class ByHand:
    """Must be made before the GPU is opened, as it forks. Between its turns, backpressure stops it."""

    def __init__(self, model, script, clip, files):
        with av.open(str(clip)) as container:
            self._size = container.streams.video[0].width, container.streams.video[0].height
        shape = (files * SLOTS_PER_FILE, BATCH, np.prod(self._size) * 3 // 2)
        slots = np.ndarray(shape, np.uint8, mmap.mmap(-1, np.prod(shape)))
        context = multiprocessing.get_context("fork")
        self._ready, self._free = context.SimpleQueue(), [context.SimpleQueue() for _ in range(files)]
        for free in self._free:
            context.Process(target=decode, args=(clip, slots, free, self._ready), daemon=True).start()
        for slot in range(len(slots)):
            self._release(slot)
        self._slots = torch.from_numpy(slots)
        torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(slots.ctypes.data, slots.nbytes, 0))
        network = Network(model, script, *self._size).to("cuda", memory_format=torch.channels_last)
        network, inputs = compiled(network), [self._slots[0].cuda() for _ in range(2)]
        self._lanes = [(planes, Captured(lambda planes=planes: network(planes))) for planes in inputs]

    def __iter__(self):
        """For each batch, the number of its file and each frame's boxes."""
        flying = collections.deque()
        for planes, graph in itertools.cycle(self._lanes):
            slot = self._ready.get()
            with torch.cuda.stream(graph.stream):
                planes.copy_(self._slots[slot], non_blocking=True)
            graph.replay()
            flying.append((slot, graph))
            if len(flying) == len(self._lanes):
                slot, graph = flying.popleft()
                with torch.cuda.stream(graph.stream):
                    boxes = self._suppressed(graph.output)
                self._release(slot)
                yield slot // SLOTS_PER_FILE, boxes

    def _release(self, slot):
        self._free[slot // SLOTS_PER_FILE].put(slot)

    def _suppressed(self, cells):
        frames, places = torch.nonzero(cells[..., 4] >= agreement.SCORE, as_tuple=True)
        rows = cells[frames, places]
        kept = torchvision.ops.batched_nms(
            rows[:, :4], rows[:, 4], frames + BATCH * rows[:, 5].long(), agreement.IOU
        )
        rows, frames = rows[kept].cpu().numpy(), frames[kept].cpu().numpy()
        rows[:, :4] = rows[:, :4].clip(0, self._size * 2)
        return [rows[frames == frame] for frame in range(BATCH)]


def check(name, found, expected):
    if not agreement.report(f"ONNX Runtime, {name}", found, expected, 0.98):
        sys.exit("The boxes differ, or the clip has none.")


@torch.no_grad()
def compare(arguments, clip):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    script = agreement.Yolox(onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"]))
    by_hand = iter(ByHand(arguments.model, script, clip, arguments.files))
    print_device()
    expected = list(agreement.script_boxes(script, str(clip), CHECKED_FRAMES))
    first_file = (frame for file, boxes in by_hand if file == 0 for frame in boxes)
    check("by hand", list(itertools.islice(first_file, CHECKED_FRAMES)), expected)
    model = headrace.load(arguments.model, "yolox", score=agreement.SCORE, iou=agreement.IOU)
    check("Headrace", agreement.headrace_boxes(model, [clip], CHECKED_FRAMES), expected)
    frames = 500 * arguments.files
    with video.pipeline(model, clip, arguments.files) as results:
        contenders = {
            "Headrace": lambda: video.headrace_rate(results, frames),
            "by hand": lambda: video.counted_rate((len(boxes) for _, boxes in by_hand), frames),
            "decoding alone": lambda: decoding_alone(clip, arguments.files, 1.5),
        }
        report(contenders, arguments.rounds)


def report(contenders, rounds):
    turns = common.each_turn(contenders, rounds, pause=0)
    rates = {name: statistics.median(each) for name, each in turns.items()}
    for name, rate in rates.items():
        ratios = np.divide(turns["Headrace"], turns[name])
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name}: {rate:.0f} frames/s, {rates['Headrace'] / rate:.2f}x ({spread})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("clip", type=Path)
    parser.add_argument("--files", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments, video.repeated(arguments.clip, Path(folder, "repeated.mp4"), 2000))


if __name__ == "__main__":
    main()
