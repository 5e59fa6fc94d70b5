"""Lists the public API as it is. `python -m tests.release.api` rewrites the lists in docs/api.md."""

import inspect
import re

import attrs
import click

import headrace
from headrace.cli import main
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "api.md"
_LIST = re.compile(r"(```text\n).*?(?=```)", re.DOTALL)
_NEVER_CALLED = {  # users are given one, or derive from it
    *("BlockingPipeline", "Frame", "Graph", "HeadContext", "Model", "Pipeline", "Stage", "Tensor"),
    *("StageStatistics", "Statistics", "StreamEvent", "StreamStatistics"),
}
_INTERNAL = {
    "Graph": {"consumers", "initial_states", "producers"},
    "Metrics": {"collect", "describe"},
    "Model": {"feed", "head", "key"},
    "Source": {
        "ignored_settings",
        "has_own_view",
        "is_endless",
        "is_live",
        "kind",
        "label",
        "location",
        "may_be_a_camera",
        "stem",
    },
    **{name: {"from_dict", "to_dict"} for name in ("Classification", "Detection", "Mask", "Segmentation")},
}


def call_of(name, function):
    def bare(parameter):
        is_opaque = parameter.default is not parameter.empty and re.search(
            "<|NOTHING", repr(parameter.default)
        )
        return parameter.replace(annotation=parameter.empty, default=... if is_opaque else parameter.default)

    parameters = [
        bare(each)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and each.name[0] != "_"
    ]
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    return f"{prefix}{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def python_lines():
    for name in headrace.__all__:
        value = getattr(headrace, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield f"{name} < {value.__base__.__name__}"
            continue
        yield (
            name
            if name in _NEVER_CALLED
            else call_of(name, value.__init__ if inspect.isclass(value) else value)
        )
        if name[0].islower():
            continue
        known = sorted({*dir(value), *(attrs.fields_dict(value) if attrs.has(value) else ())})
        members = [each for each in known if each[0] != "_" and each not in _INTERNAL.get(name, ())]
        methods = [each for each in members if callable(getattr(value, each, None))]
        if fields := [each for each in members if each not in methods]:
            yield "    " + " ".join(f".{each}" for each in fields)
        yield from ("    " + call_of(f".{each}", getattr(value, each)) for each in methods)


def command_lines():
    context = click.Context(main)
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        options = [each for parameter in command.params for each in parameter.opts if each.startswith("-")]
        yield " ".join(["headrace", name, *command.collect_usage_pieces(context)[1:], *sorted(options)])


def current_page():
    lists = iter([python_lines(), command_lines()])
    return _LIST.sub(
        lambda fence: fence[1] + "".join(f"{line}\n" for line in next(lists)),
        PAGE.read_text(encoding="utf-8"),
    )


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
