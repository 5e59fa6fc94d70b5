"""LSTMs, against LiteRT."""

import numpy as np

from headrace import Quantization
from tests.graph.builder.case import Case, Draw, tflite_model

BASIC_KERNEL = 1
BATCH, INPUTS, CELLS = 2, 3, 5
GATES = ("input", "forget", "cell", "output")
ACTIVATION_CODES = {"relu": 1, "relu6": 3, "tanh": 4}


def lstm_weights(cifg=False, peephole=False, layer_norm=False, projection=None, projection_bias=False, **_):
    shapes = {}
    for gate in GATES[cifg:]:
        shapes |= {f"input_to_{gate}": (CELLS, INPUTS), f"recurrent_to_{gate}": (CELLS, projection or CELLS)}
        vectors = {
            f"{gate}_bias": True,
            f"cell_to_{gate}": peephole and gate != "cell",
            f"{gate}_norm": layer_norm,
        }
        shapes |= {name: (CELLS,) for name, wanted in vectors.items() if wanted}
    if projection:
        shapes["projection"] = (projection, CELLS)
    if projection_bias:
        shapes["projection_bias"] = (projection,)
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def litert_lstm(steps, options):
    """The output after each of `steps`, from a state of zeros."""
    model, weights = tflite_model(), lstm_weights(**options)

    def constants(*patterns, gates=GATES):
        names = [pattern.format(gate) for pattern in patterns for gate in gates]
        return [model.constant(weights[name], "f4") if name in weights else -1 for name in names]

    x = model.feed(steps[0])
    inputs = [
        x,
        *constants("input_to_{}", "recurrent_to_{}"),
        *constants("cell_to_{}", gates=("input", "forget", "output")),
        *constants("{}_bias"),
        *constants("projection", "projection_bias", gates=[""]),
        *(
            model.tensor((len(steps[0]), size), isVariable=True)
            for size in (options.get("projection", CELLS), CELLS)
        ),
        *constants("{}_norm"),
    ]
    clips = {"cellClip": options.get("cell_clip", 0), "projClip": options.get("projection_clip", 0)}
    code = ACTIVATION_CODES[options.get("function", "tanh")]
    y = model.op("LSTM", inputs, "LSTM", fusedActivationFunction=code, **clips)
    run = model.litert()
    return [run({model.name(x): step})[model.name(y)] for step in steps]


def lstm(variant, **options):
    def call(b, *steps):
        state = [b.constant(0.0, (BATCH, size)) for size in (options.get("projection", CELLS), CELLS)]
        for x in steps:
            state = b.lstm(x, CELLS, state=state[:2], weights=lstm_weights(**options), **options)
        return state.hidden

    return Case("Lstm", variant, [(BATCH, INPUTS)] * 2, call, lambda *steps: litert_lstm(steps, options)[-1])


HIDDEN, CELL = (2**-7, 128), (2**-11, 0)
MATRIX = Draw((4 * CELLS, INPUTS + CELLS), "uint8").sample(np.random.default_rng(0))
BIAS = np.random.default_rng(0).integers(-9999, 9999, 4 * CELLS, np.int32)


def quantized_lstm_weights():
    weights = {}
    for gate, rows, bias in zip(
        ("input", "cell", "forget", "output"), np.split(MATRIX, 4), np.split(BIAS, 4), strict=True
    ):
        weights |= {
            f"input_to_{gate}": rows[:, :INPUTS],
            f"recurrent_to_{gate}": rows[:, INPUTS:],
            f"{gate}_bias": bias,
        }
    return weights


def quantized_lstm(scale, batch):
    def call(b, x, *state):
        return b.quantized_lstm(
            x, CELLS, Quantization(scale, 117), state=state, weights=quantized_lstm_weights()
        )

    def oracle(x, hidden, cell):
        model = tflite_model()
        constants = model.constant(MATRIX, "u1", (scale, 117)), model.constant(BIAS, "i4", (scale / 128, 0))
        inputs = [model.feed(x, HIDDEN), model.feed(hidden, HIDDEN), *constants, model.feed(cell, CELL)]
        outputs = [
            model.tensor((), *type)
            for type in (("u1", HIDDEN), ("i2", CELL), ("u1", HIDDEN), ("i2", (2**-12, 0)))
        ]
        model.op(
            "LSTM",
            inputs,
            "LSTM",
            outputs=outputs,
            kernelType=BASIC_KERNEL,
            fusedActivationFunction=ACTIVATION_CODES["tanh"],
        )
        return list(model.litert()(model.feeds).values())[:2]

    types = ((INPUTS, "uint8", HIDDEN), (CELLS, "uint8", HIDDEN), (CELLS, "int16", CELL))
    draws = [Draw((batch, size), dtype, Quantization(*steps)) for size, dtype, steps in types]
    return Case("QuantizedLstm", f"scale-{scale}", draws, call, oracle)


EVERYTHING = {"peephole": True, "layer_norm": True, "projection": 4, "projection_bias": True}

RECURRENT = [
    lstm("plain"),
    lstm("arm-defaults", cifg=True, function="relu"),
    lstm("everything", **EVERYTHING, cell_clip=0.4, projection_clip=0.6),
    lstm("cifg-peephole-projection", cifg=True, peephole=True, projection=7, function="relu6"),
    quantized_lstm(0.01, 9),
    quantized_lstm(0.07, 9),
]
