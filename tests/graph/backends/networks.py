"""A network whose additions, which the sample plug-in takes, lie between its other nodes."""

from tests.graph.quantization.models import Model

SHAPE = (1, 3, 8, 8)


def residual_network():
    m = Model()
    x = m.input(SHAPE)
    first = m.node("Relu", m.node("Conv", x, m.sample((3, 3, 3, 3)) / 5, pads=[1] * 4))
    joined = m.node("Add", first, x)
    second = m.node("Conv", joined, m.sample((3, 3, 1, 1)))
    again = m.node("Add", m.node("Add", second, first), m.sample((3, 1, 1)))
    m.keep(joined, m.node("Mul", m.node("MaxPool", again, kernel_shape=[1, 1]), second))
    return m
