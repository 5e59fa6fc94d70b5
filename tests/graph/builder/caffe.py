"""OpenCV's Caffe importer as an oracle. A layer without weights needs only its description."""

import numpy as np
import pytest


def caffe_layer(kind, parameters, *inputs, outputs=1):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("OpenCV 5 has no Caffe importer")
    names, tops = [f"x{i}" for i in range(len(inputs))], [f"y{i}" for i in range(outputs)]
    text = "".join(
        f'input: "{name}" input_shape {{ {" ".join(f"dim: {size}" for size in x.shape)} }}\n'
        for name, x in zip(names, inputs, strict=True)
    )
    edges = [f'bottom: "{name}"' for name in names] + [f'top: "{name}"' for name in tops]
    text += f'layer {{ name: "y0" type: "{kind}" {" ".join(edges)} {parameters} }}'
    network = cv2.dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
    for name, x in zip(names, inputs, strict=True):
        network.setInput(np.ascontiguousarray(x), name)
    return network.forward() if outputs == 1 else network.forwardAndRetrieve(["y0"])[0]
