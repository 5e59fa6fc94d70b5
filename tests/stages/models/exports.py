"""Small networks that end as real exporters' graphs do, and give set answers."""

import numpy as np
from onnx import helper, numpy_helper, parser

from tests.stages.models.networks import ULTRALYTICS


def graph_of(body, inputs, outputs, metadata=None, **constants):
    """From ONNX's text format. In `body`, `nothing` is a zero that depends on the first input."""
    picture = inputs.split("]")[1].split(",")[0].strip()
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        test ({inputs}) => ({outputs}) {{
            peak = ReduceMax<keepdims=0>({picture})
            nothing = Sub(peak, peak)
            {body}
        }}""")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    helper.set_model_props(model, metadata or {})
    return model


def layer(name):
    """Makes `name` from the constant `name`_values as a layer's output, by way of the identity `name`_eye."""
    return f"{name}_in = Add({name}_values, nothing)\n{name} = MatMul({name}_in, {name}_eye)\n"


def layer_values(**tables):
    values = {f"{name}_values": np.float32(table) for name, table in tables.items()}
    return values | {f"{name}_eye": np.eye(np.shape(table)[-1]) for name, table in tables.items()}


def crowd(seed, count=200, classes=3, side=64):
    """Overlapping boxes as corners, and each one's scores."""
    random = np.random.default_rng(seed)
    centres, halves = random.uniform(0.25, 0.75, (count, 2)), random.uniform(0.05, 0.25, (count, 2))
    return np.hstack([centres - halves, centres + halves]) * side, random.uniform(0, 1, (count, classes))


def ultralytics_with_nms(boxes, scores, *, agnostic=False, most=300):
    body = f"""
        scores = Add(score_values, nothing)
        best = ReduceMax<axes=[1], keepdims=0>(scores)
        ids = ArgMax<axis=1, keepdims=1>(scores)
        passes = Greater(best, conf)
        across = NonZero(passes)
        down = Transpose(across)
        all_boxes = Add(box_values, nothing)
        boxes = GatherND(all_boxes, down)
        sure = GatherND(best, down)
        sure_ids = GatherND(ids, down)
        classes = Cast<to=1>(sure_ids)
        shift = Mul(classes, far)
        apart = {"Identity(boxes)" if agnostic else "Add(boxes, shift)"}
        nms_boxes = Unsqueeze(apart, first)
        nms_scores = Unsqueeze(sure, first_two)
        chosen = NonMaxSuppression(nms_boxes, nms_scores, most, iou)
        keep = Gather<axis=1>(chosen, two)
        kept_boxes = Gather(boxes, keep)
        kept_scores = Gather(sure, keep)
        kept_classes = Gather(classes, keep)
        column = Reshape(kept_scores, upright)
        rows = Concat<axis=-1>(kept_boxes, column, kept_classes)
        longer = Concat<axis=0>(rows, zeros)
        cut = Slice(longer, first, most, first)
        output0 = Unsqueeze(cut, first)"""
    return graph_of(
        body,
        "float[1,3,64,64] images",
        f"float[1,{most},6] output0",
        ULTRALYTICS | {"args": "{'batch': 1, 'nms': True}"},
        box_values=boxes,
        score_values=scores,
        zeros=np.zeros((most, 6)),
        most=[most],
        conf=0.6,
        iou=[0.4],
        far=1000.0,
        first=[0],
        first_two=[0, 1],
        two=2,
        upright=[-1, 1],
    )


def paddle_with_nms(boxes, scores, background=None):
    """Its rows are a class, a score and two corners."""
    body = """
        scaled = Add(box_values, nothing)
        factors = Concat<axis=1>(scale_factor, scale_factor)
        boxes = Div(scaled, factors)
        scores = Add(score_values, nothing)
        chosen = NonMaxSuppression(boxes, scores, most, iou, least)
        every_id = Gather<axis=1>(chosen, one)
        """
    body += (
        "kept = Identity(chosen)"
        if background is None
        else """
        other = Sub(every_id, background)
        across = NonZero(other)
        places = Squeeze(across, first)
        kept = Gather(chosen, places)"""
    )
    body += """
        ids = Gather<axis=1>(kept, second)
        indices = Gather<axis=1>(kept, two)
        classes = Cast<to=1>(ids)
        kept_scores = GatherND(scores, kept)
        column = Unsqueeze(kept_scores, second)
        batched = Gather<axis=1>(boxes, indices)
        corners = Squeeze(batched, first)
        rows = Concat<axis=1>(classes, column, corners)
        count = Shape<end=1>(rows)"""
    return graph_of(
        body,
        "float[N,3,64,64] image, float[N,2] scale_factor",
        "float[M,6] rows, int64[1] count",
        box_values=boxes[None],
        score_values=scores.T[None],
        most=[1000],
        iou=[0.4],
        least=[0.7],
        first=[0],
        second=[1],
        one=1,
        two=2,
        background=background or 0,
    )
