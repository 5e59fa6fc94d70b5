"""PyTorch at its fastest on an NVIDIA GPU: compiled with its weights frozen, and captured as a CUDA graph."""

import os

import torch
import torch._inductor.config

from headrace.gpu.driver.devices import select_device

os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"  # its checks of shapes wait for the device
torch.backends.cudnn.benchmark = True


def compiled(function):
    torch._inductor.config.freezing = True  # which folds batch norms and constants
    return torch.compile(function, dynamic=False)


class Captured:
    """A call as a CUDA graph, on a stream of its own."""

    def __init__(self, call):
        self.stream, self.graph, self._call = torch.cuda.Stream(), torch.cuda.CUDAGraph(), call
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(3):
                call()
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.output = call()

    def replay(self):
        with torch.cuda.stream(self.stream):
            self.graph.replay()
        return self.stream.record_event()


def print_device():
    print(f"{select_device().name}, {select_device().driver}, PyTorch {torch.__version__}", flush=True)
