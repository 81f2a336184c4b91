"""Calls compiled libraries as their users do, from C and from Node, beside the model that they came from."""

import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from exported import assert_same, data_for, model_of
from numerics import rounded

CALLER = Path(__file__).parent / "library" / "caller.c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pthread"]
COMPILERS = [["gcc", "-std=gnu99", "-fsanitize=address"], ["g++", "-fsanitize=address"]]
BLOCKS = (1, 3, 0, 70, 2, 27, 31)
"""Uneven, with an empty one, and one that is longer than the library's own. In all, they wrap a KV cache."""
DTYPES = {"float": "f4", "double": "f8", "int32_t": "i4", "uint8_t": "u1"}
SETTLING = {"boltzmann": "v", "hopfield": "state", "rbm": "v"}
WHOLE_SEQUENCES = ("attention_network", "bidirectional")
OPEN_SIZE = 12


class Call(NamedTuple):
    counts: tuple
    inputs: list
    outputs: list
    error: int = 0


def case_of(model, is_whole=False, blocks=BLOCKS):
    """The keywords for `export`, and calls that must give what the model does."""
    graph = model.spec.graph
    read = [layer.name for layer in graph.results]
    clocks = [clock for clock in graph.clocks if clock not in graph.fixed_clocks]
    open_layers = (layer for layer in graph.inputs if None in layer.shape)
    shapes = {x.name: [size or OPEN_SIZE + axis for axis, size in enumerate(x.shape)] for x in open_layers}

    def drawn(rows, lengths):
        steps = graph.fixed_steps | dict(zip(clocks, lengths, strict=False))
        return data_for(graph, rows, {clock: (count, None) for clock, count in steps.items()}, OPEN_SIZE)

    if is_whole:
        calls = []
        for lengths in ((7, 11), (12, 3), (1, 1)):
            data = drawn(1, lengths)
            calls.append(Call(lengths, list(data.values()), list(model(data, read=read).values())))
        return {"shapes": shapes, "steps": 12}, calls
    total = sum(blocks)
    data = drawn(1 if clocks else total, [total])
    if clocks and not all(graph.layers[name].per_step for name in read):  # a stream gives the answer so far
        wanted = model.stream(read=read).run(data)
        for name, last in model(data, read=read).items():
            assert_same(wanted[name] if graph.layers[name].per_step else wanted[name][:, -1], last)
    else:
        wanted = model(data or None, read=read, steps=total if clocks and not data else None)

    def parts(arrays, start, count):
        return [(array[0] if clocks else array)[start : start + count] for array in arrays.values()]

    calls = [
        Call((count,), parts(data, start, count), parts(wanted, start, count))
        for start, count in zip(np.cumsum([0, *blocks]), blocks, strict=False)
    ]
    return {"shapes": shapes, "steps": total if graph.indexes else None}, calls


def narrow_case(precision):
    """A look-up and a product in that precision, with calls that must give the closed form."""
    model = model_of("x: tokens[300] -> h: hidden[100](linear, bias=false) -> y: output[170](bias=false)")
    tokens = np.arange(0, 300, 23, dtype=np.int32)
    left = rounded(model.weights["x->h"].T[tokens], "bfloat16")
    wanted = (rounded(left, precision, 64) if precision == "int8" else left) @ rounded(
        model.weights["h->y"], precision
    ).T
    return model, [Call((count,), [tokens[:count]], [wanted[:count]]) for count in (1, 13)]


def parameters_of(header):
    """The C type of each array, and the number of counts."""
    parameters = re.search(r"int \w+_run\(void \*state, (.*)\);", header.read_text())[1].split(", ")
    arrays = [parameter.partition(" *")[0] for parameter in parameters if "*" in parameter]
    return arrays, len(parameters) - len(arrays)


def write_caller(header, calls):
    """Writes what `caller.c` includes, and its script."""
    arrays, counts = parameters_of(header)
    given = [f"({kind} *)arrays[{n}]" for n, kind in enumerate(arrays)] + [f"counts[{n}]" for n in range(counts)]
    header.with_name("call.h").write_text(
        f'#include "{header.name}"\n#define ARRAYS {len(arrays)}\n#define INPUTS {len(calls[0].inputs)}\n'
        f"#define STATE_SIZE {header.stem.upper()}_STATE_SIZE\n#define NAMED(name) {header.stem}_##name\n"
        f"#define RUN(state, arrays, counts) {header.stem}_run(state, {', '.join(given)})\n"
    )
    with header.with_name("script").open("wb") as script:
        for call in calls:
            script.write(np.array([*call.counts, 0][:2], np.uint64).tobytes())
            for kind, array in zip(arrays, [*call.inputs, *call.outputs], strict=True):
                content = np.asarray(array, DTYPES[kind.removeprefix("const ")]).tobytes()
                script.write(np.uint64(len(content)).tobytes() + content * kind.startswith("const"))


def read_results(header, calls):
    """For each call, what `run` returned, and its outputs."""
    kinds = parameters_of(header)[0][len(calls[0].inputs) :]
    with header.with_name("results").open("rb") as results:
        return [
            (
                np.fromfile(results, np.int32, 1)[0],
                [np.fromfile(results, DTYPES[kind], x.size) for kind, x in zip(kinds, call.outputs, strict=True)],
            )
            for call in calls
        ]


def assert_results(results, calls):
    assert [error for error, _ in results] == [call.error for call in calls]
    good = [(found, call.outputs) for (_, found), call in zip(results, calls, strict=True) if not call.error]
    for number in range(len(calls[0].outputs)):
        found, wanted = (np.concatenate([np.ravel(pair[side][number]) for pair in good]) for side in (0, 1))
        assert np.ptp(wanted) > 0
        assert_same(found, wanted)


def results_from_c(library, calls, compiler, runner=(), program="caller"):
    folder, header = library.parent, library.with_suffix(".h")
    write_caller(header, calls)
    linking = [library, *[f"-Wl,-rpath,{folder}"] * (library.suffix == ".so")]
    subprocess.run([*compiler, *STRICT, "-I", folder, CALLER, *linking, "-o", folder / program], check=True)
    subprocess.run([*runner, folder / program, "script", "results"], cwd=folder, check=True)
    return read_results(header, calls)


def assert_runs_from_c(library, calls, compilers=COMPILERS, runner=(), program="caller"):
    for compiler in compilers:
        assert_results(results_from_c(library, calls, compiler, runner, program), calls)


def assert_runs_in_node(library, calls):
    program = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ load }} from {json.dumps(library.with_suffix(".mjs").as_uri())};
        const model = await load();
        const results = JSON.parse(readFileSync(0)).map(([counts, inputs, sizes]) => {{
            const outputs = sizes.map((size) => new Float32Array(size));
            const given = inputs.map(([kind, values]) => (kind === "f" ? values : Int32Array.from(values)));
            model.run(...given, ...outputs, ...counts);
            return [0, outputs.map((output) => [...output])];
        }});
        console.log(JSON.stringify(results));
    """
    script = [
        (call.counts, [(x.dtype.kind, x.ravel().tolist()) for x in call.inputs], [y.size for y in call.outputs])
        for call in calls
    ]
    command = ["node", "--input-type=module", "-e", program]
    done = subprocess.run(command, input=json.dumps(script), stdout=subprocess.PIPE, text=True, check=True)
    assert_results(json.loads(done.stdout), calls)
