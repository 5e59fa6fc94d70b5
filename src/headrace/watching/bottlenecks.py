"""What can limit a pipeline, in the words that `headrace bench` and the preview share."""

from collections.abc import Mapping
from typing import Literal

Bottleneck = Literal["decode", "launch", "device", "consumer"]

NEARLY = 0.85  # of the time: what is busy for so much of it is at its limit
ADVICE: Mapping[Bottleneck, str] = {
    "decode": "decoding. Use smaller streams, more cores, or hwaccel; sampling by fps does not avoid it.",
    "launch": "the host, which launches kernels and reads results. Use a larger batch, or a second process.",
    "device": "the device. Try headrace tune, a smaller input, or fp16 on a GPU; "
    "bench --kernels shows the layers.",
    "consumer": "the consumer, which takes the results. Report fewer or smaller ones, or do less with each.",
}
