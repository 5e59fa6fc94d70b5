"""Seeded damage to .tflite files: to their bytes, and to the fields of files that stay well formed."""

import numpy as np

from tests.graph.importers.tflite.files import Table

_EXTREMES = [0, 1, -1, 2, 3, 7, 255, -128, 4096, 65536, 2**24, 2**31 - 1, -(2**31)]
_ODD_REALS = [0.0, -1.0, 1e-45, 1e-30, 3e38, np.inf, np.nan]


def damaged_bytes(model, random):
    data = bytearray(model.to_bytes())
    match random.integers(4):
        case 0:
            return data[: random.integers(8, len(data))]
        case 1:
            for place in random.integers(0, len(data), random.integers(1, 4)):
                data[place] ^= 1 << random.integers(8)
        case 2:
            place = 4 * random.integers(len(data) // 4)
            data[place : place + 4] = np.int32(random.choice(_EXTREMES)).tobytes()
        case _:
            source, target = random.integers(0, len(data) - 16, 2)
            data[target : target + 16] = data[source : source + 16]
    return data


def damaged_fields(model, random):
    places = list(_fields(model.root))
    for index in random.integers(0, len(places), random.integers(1, 4)):
        table, name = places[index]
        setattr(table, name, _changed(getattr(table, name), random))
    try:
        return model.to_bytes()
    except TypeError:  # the number does not fit its field
        return None


def _fields(table):
    for name, value in vars(table).items():
        children = [
            each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Table)
        ]
        for child in children:
            yield from _fields(child)
        if name not in ("schema_name", "version", "customCode") and value is not None:
            yield table, name


def _changed(value, random):
    if value is None or isinstance(value, Table) or random.random() < 0.1:
        return None
    if isinstance(value, str):
        return ""
    if isinstance(value, float):
        return random.choice(_ODD_REALS)
    if isinstance(value, int | np.integer):
        return int(random.choice(_EXTREMES) if random.random() < 0.5 else random.integers(160))
    if isinstance(value, bytes):
        return _bytes(value, random)
    return _sequence(value, random)


def _bytes(data, random):
    place = 4 * random.integers(max(len(data) // 4, 1))
    word = (
        np.int32(random.choice(_EXTREMES)) if random.random() < 0.7 else np.float32(random.choice(_ODD_REALS))
    )
    return data[:place] + word.tobytes()[: len(data)] + data[place + 4 :]


def _sequence(values, random):
    items, place = list(values), random.integers(max(len(values), 1))
    if items and random.random() < 0.7 and not isinstance(items[place], Table):
        is_real = isinstance(items[place], np.floating)
        items[place] = random.choice(_ODD_REALS if is_real else [*_EXTREMES, *range(12)])
    else:
        items[place : place + 1] = items[place : place + 1] * random.choice([0, 2])
    return np.array(items, values.dtype) if isinstance(values, np.ndarray) else items
