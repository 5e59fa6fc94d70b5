"""Run ONNX's own node cases. Fails if one is wrong, or if a whole run passes too few."""

import argparse
import collections
import concurrent.futures
import functools
import multiprocessing
import re
import sys
from pathlib import Path

from headrace.cores import usable_cores
from headrace.errors import HeadraceError
from headrace.gpu.driver.devices import select_device
from tests.graph.conformance.cases import LEFT_OUT, REQUIRED, load_cases
from tests.graph.conformance.judging import judge
from tests.graph.conformance.report import op_page, summary

CASES_PER_PROGRAM = 24


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.graph.conformance", description=__doc__)
    parser.add_argument("pattern", nargs="?", help="run only the cases whose names this expression matches")
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=min(usable_cores(), 16), help="processes")
    parser.add_argument("--refusals", action="store_true", help="print the reason of each refusal")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="write the op table, as docs/onnx-ops.md")
    arguments = parser.parse_args()
    if arguments.write and arguments.pattern:
        parser.error("--write needs all cases, so leave out the pattern")
    return arguments


def judge_all(cases, jobs, **settings):
    chunks = [cases[start : start + CASES_PER_PROGRAM] for start in range(0, len(cases), CASES_PER_PROGRAM)]
    verdicts = {}
    # A forked process cannot use its parent's OpenCL driver.
    with concurrent.futures.ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for found in pool.map(functools.partial(judge, **settings), chunks):
            verdicts |= found
            if sys.stderr.isatty():
                print(f"{len(verdicts)} of {len(cases)}", end="\r", file=sys.stderr, flush=True)
    return verdicts


def main():
    arguments = parse_arguments()
    place = f"`{arguments.backend}` alone"
    if arguments.backend == "opencl":
        place += f", on {select_device(arguments.device).name}"
    cases = [each for each in load_cases() if re.search(arguments.pattern or "", each.name)]
    verdicts = judge_all(cases, arguments.jobs, backends=[arguments.backend], device=arguments.device)
    for name, verdict in sorted(verdicts.items()):
        if verdict.outcome == "wrong" or (verdict.outcome == "refused" and arguments.refusals):
            print(f"{verdict.outcome}: {name}: {' '.join(verdict.reason.split())[:600]}")
    for name in LEFT_OUT:
        print(f"left out: {name}: its expected value is wrong before onnx 1.24")
    print(summary(verdicts, place))
    if arguments.write:
        arguments.write.write_text(op_page(cases, verdicts, place), encoding="utf-8")
    counts = collections.Counter(verdict.outcome for verdict in verdicts.values())
    required = 1 if arguments.pattern else REQUIRED
    if counts["passed"] < required:
        print(f"At least {required} must pass on the backend.")
    return int(counts["wrong"] > 0 or counts["passed"] < required)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except HeadraceError as error:
        sys.exit(str(error))
