"""Runs ONNX's own node tests through the import, and prints as Markdown how many pass or are refused, by operator."""

import argparse
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

import nndsl
from nndsl.onnx.importing.elementwise import CONDITIONS, VARIADIC
from nndsl.onnx.importing.node import CONVERTERS
from nndsl.onnx.importing.recurrent import GATES

TOLERANCE = 1e-4
ALL_DATA = {"Add", "Sub", "Mul", "Div", "Pow", "Where", "Concat", "Einsum", "Attention", *CONDITIONS, *VARIADIC}
NEVER_AN_OUTPUT = {"Shape", "Size"}
OUTCOMES = ("passed", "refused", "wrong")


def cases() -> list[TestCase]:
    """Those of one node, of an operator that the import knows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    known = CONVERTERS.keys() - NEVER_AN_OUTPUT
    return [
        case
        for case in found
        if case.model and len(case.model.graph.node) == 1 and "_expanded" not in case.name and operator(case) in known
    ]


def operator(case: TestCase) -> str:
    return case.model.graph.node[0].op_type


def outcome(case: TestCase, target: str, folder: Path) -> tuple[str, str]:
    """One of `OUTCOMES`, and why. The tests give weights and settings as inputs, so those are made constants."""
    model, (given, wanted) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    node = model.graph.node[0]
    positions = range(len(node.input)) if node.op_type in ALL_DATA else (0, 4, 5, 6) if node.op_type in GATES else (0,)
    data = {}
    for value, array in zip(model.graph.input, map(_array, given), strict=True):
        if list(node.input).index(value.name) in positions:
            data[value.name] = array
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
    onnx.save(model, path := folder / f"{case.name}.onnx")
    try:
        found = nndsl.from_onnx(path, target)(data)
    except nndsl.ZooError as error:
        return "refused", error.message.splitlines()[-1].strip()
    for result, right in zip(found.values() if isinstance(found, dict) else [found], map(_array, wanted), strict=True):
        if result.shape != right.shape:
            return "wrong", f"its shape is {result.shape}, not {right.shape}"
        if differing := np.count_nonzero(~np.isclose(result, right, TOLERANCE, TOLERANCE, equal_nan=True)):
            return "wrong", f"{differing} of {result.size} values differ"
    return "passed", ""


def _array(value: object) -> object:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.conformance", description=__doc__)
    parser.add_argument("--target", choices=("cpu", "reference"), default="cpu")
    parser.add_argument("--why", action="store_true", help="also give the reason for each refusal")
    options = parser.parse_args()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for case in cases():
            result, reason = outcome(case, options.target, Path(folder))
            counts[operator(case)][result] += 1
            if result == "wrong" or (result == "refused" and options.why):
                print(f"{case.name} is {result}: {reason}", file=sys.stderr)
    total = sum(counts.values(), Counter())
    print(f"With onnx {onnx.__version__}: {', '.join(f'{total[name]} {name}' for name in OUTCOMES)}.\n")
    shares = {name: f"{name} {count['passed']}/{count.total()}" for name, count in sorted(counts.items())}
    print("| node tests | operator, and those that pass of all |\n| --- | --- |")
    for title, is_whole in (("all pass", True), ("some do not", False)):
        listed = (share for name, share in shares.items() if (counts[name].keys() == {"passed"}) == is_whole)
        print(f"| {title} | {', '.join(listed)} |")
    sys.exit(bool(total["wrong"]))


if __name__ == "__main__":
    main()
