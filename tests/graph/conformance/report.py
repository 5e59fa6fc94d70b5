"""Turns verdicts into the page of ops."""

import collections
import re

import onnx

from headrace.graph.importers.onnx.registry import HANDLERS

_PAGE = """\
# ONNX ops

`python -m tests.graph.conformance --write docs/onnx-ops.md` generates this page.
[ONNX models](onnx.md) has the method.

{summary}

The table counts the cases of one node. The other {several} have several nodes, most of them the
expansion of an op into its definition.

| Op | Pass | Refused | Why |
|---|--:|--:|---|
{rows}

Also implemented, with no case of their own: {untested}.

Refused in every case: {missing}.
"""
_TYPE_REASON = re.compile(r"element type (\w+) is not|do not compute in (float64)")


def summary(verdicts, place):
    counts = collections.Counter(verdict.outcome for verdict in verdicts.values())
    return (
        f"Of the {len(verdicts)} node cases of onnx {onnx.__version__}, {counts['passed']} pass "
        f"with {place}. Another {counts['folded']} pass with nothing left to run after import, "
        f"{counts['refused']} are refused with a reason, and {counts['wrong']} are wrong."
    )


def op_page(cases, verdicts, place):
    by_op = collections.defaultdict(list)
    for case in cases:
        by_op[case.op].append(verdicts[case.name])
    several, rows, missing = len(by_op.pop(None, ())), [], []
    for op, found in sorted(by_op.items()):
        refusals = [each.reason for each in found if each.outcome == "refused"]
        passed = sum(each.outcome in ("passed", "folded") for each in found)
        if len(refusals) == len(found):
            missing.append(op)
        else:
            rows.append(f"| {op} | {passed} | {len(refusals) or ''} | {_reasons(refusals)} |")
    handled = {f"{domain}.{op}" if domain else op for domain, op in HANDLERS}
    return _PAGE.format(
        summary=summary(verdicts, place),
        several=several,
        rows="\n".join(rows),
        untested=", ".join(sorted(handled - by_op.keys())),
        missing=", ".join(missing),
    )


def _reasons(messages):
    types, others = set(), set()
    for message in messages:
        if found := _TYPE_REASON.search(message):
            types.add(re.sub(r"^(float[468])_?e.*", r"\1", found[1] or found[2]))
        else:
            others.add(_cause(message))
    return "; ".join([f"element types: {', '.join(sorted(types))}"] * bool(types) + sorted(others))


def _cause(message):
    """The message without its heading, its node and its remedy."""
    line = message.splitlines()[message.count("\n") > 1]
    return re.split(r" \(node |\): node |; only the |\.(?: |$)", line.split(": ", 1)[-1])[0]
