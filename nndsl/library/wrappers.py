"""The source that comes with a library: a C header or, for WebAssembly, an ES module with its types.

Users' text goes only into string literals, and into identifiers that keep none but its ASCII letters and digits.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from textwrap import fill
from urllib.parse import quote

from nndsl.library.entry_points import ERRORS, Library
from nndsl.library.interface import Argument

BANNER = "/* Written by nndsl, which may replace this file. */\n"
C_TYPES = {"float32": "float", "float64": "double", "int32": "int32_t", "uint8": "uint8_t"}
RUN = {
    "rows": "Runs `count` rows.",
    "stream": "Runs the next `count` steps of a stream. The count may differ from call to call.",
    "sequence": "Runs one whole sequence, of at least one step.",
}


def identifier(name: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", name).strip("_")


def c_header(library: Library, prefix: str, constants: Mapping[str, int]) -> str:
    macro = prefix.upper()
    lines = [BANNER, f"#ifndef {macro}_NNDSL_H", f"#define {macro}_NNDSL_H", ""]
    lines += ["#include <stddef.h>", "#include <stdint.h>", ""]
    lines += _defines(macro, constants)
    parameters = ["void *state"]
    for name, argument in _named(library):
        lines += ["", f"/* {name}: {_layout(library, argument)} */", *_defines(macro, _constants_of(name, argument))]
        parameters.append(f"{'const ' * argument.is_input}{C_TYPES[argument.dtype]} *{name}")
    parameters += [f"size_t {name}" for name in _counts(library)]
    lines.append("")
    for number, (name, meaning) in enumerate(ERRORS.items(), 1):
        lines.append(f"#define {macro}_{name.upper()} {number} /* {meaning} */")
    declarations = "\n".join(lines)
    result = "Returns 0, or one of the errors above, which leaves the state as it was."
    comment = _comment(library, f"{result} A state serves one thread at a time.")
    return f"""{declarations}

#ifdef __cplusplus
extern "C" {{
#endif

/* The bytes of a state: {macro}_STATE_SIZE. */
size_t {prefix}_state_size(void);

/* Makes a state ready, or takes it back to the start. The caller owns its memory, aligned to 64 bytes. */
void {prefix}_reset(void *state);

{comment}
int {prefix}_run({", ".join(parameters)});

#ifdef __cplusplus
}}
#endif

#endif
"""


def es_module(library: Library, prefix: str, constants: Mapping[str, int], file_name: str) -> str:
    """Each array has a buffer in the module's memory, after the state. They grow to the largest call so far."""
    named = list(_named(library))
    counts = _counts(library)
    lengths = [f"{x.size}{'' if x.counted_by is None else f' * {counts[x.counted_by]}'}" for _, x in named]
    arrays = [f'["{name}", {_typed_array(x)}, {str(x.is_input).lower()}]' for name, x in named]
    exported = "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in _values(library, constants))
    names = ", ".join(name for name, _ in named)
    offsets = ", ".join(f"views[{number}].byteOffset" for number in range(len(named)))
    return f"""{BANNER}
{exported}
const ARRAYS = [{", ".join(arrays)}];
const ERRORS = {json.dumps(list(ERRORS.values()))};
const PAGE = 65536;
const aligned = (bytes) => Math.ceil(bytes / 64) * 64;

async function read(url) {{
  if (url.protocol === "file:") return (await import(/* webpackIgnore: true */ "node:fs/promises")).readFile(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${{url}}: status ${{response.status}}`);
  return response.arrayBuffer();
}}

export async function load(source) {{
  source ??= await read(new URL("./{quote(file_name)}", import.meta.url));
  const module = source instanceof WebAssembly.Module ? source : await WebAssembly.compile(source);
  const wasm = (await WebAssembly.instantiate(module)).exports;
  const state = aligned(wasm.__heap_base.value);
  let buffers = ARRAYS.map(() => []);
  let views = buffers;

  function reserve(lengths) {{
    const starts = [state + STATE_SIZE];
    lengths = lengths.map((length, n) => Math.max(length, buffers[n].length));
    lengths.forEach((length, n) => starts.push(starts[n] + aligned(length * ARRAYS[n][1].BYTES_PER_ELEMENT)));
    wasm.memory.grow(Math.max(0, Math.ceil((starts.at(-1) - wasm.memory.buffer.byteLength) / PAGE)));
    views = buffers = lengths.map((length, n) => new ARRAYS[n][1](wasm.memory.buffer, starts[n], length));
  }}

  function run({names}, {", ".join(counts)}) {{
    if (![{", ".join(counts)}].every((n) => Number.isInteger(n) && n >= 0)) throw new RangeError(ERRORS[0]);
    const given = [{names}];
    const lengths = [{", ".join(lengths)}];
    lengths.forEach((length, n) => {{
      const [name, Type, isInput] = ARRAYS[n];
      const converts = isInput && Type.name.startsWith("Float") && typeof given[n] === "object";
      if (!(given[n] instanceof Type || converts)) throw new TypeError(`${{name}} must be of the type ${{Type.name}}`);
      if (!(given[n].length >= length)) throw new RangeError(`${{name}} needs ${{length}} values`);
    }});
    if (lengths.some((length, n) => length !== views[n].length)) {{
      if (lengths.some((length, n) => length > buffers[n].length)) reserve(lengths);
      views = lengths.map((length, n) => buffers[n].subarray(0, length));
    }}
    views.forEach((view, n) => {{
      if (ARRAYS[n][2]) view.set(given[n].length > view.length ? given[n].slice(0, view.length) : given[n]);
    }});
    const error = wasm.{prefix}_run(state, {offsets}, {", ".join(counts)});
    if (error) throw new RangeError(ERRORS[error - 1]);
    views.forEach((view, n) => ARRAYS[n][2] || given[n].set(view));
  }}

  const reset = () => wasm.{prefix}_reset(state);
  reserve(ARRAYS.map(() => 0));
  reset();
  return {{ stateSize: wasm.{prefix}_state_size, reset, run }};
}}
"""


def es_types(library: Library, constants: Mapping[str, int]) -> str:
    values = _values(library, constants)
    exported = "".join(f"export const {x}: {'number' if type(y) is int else 'readonly string[]'};\n" for x, y in values)
    parameters = [
        f"    /** {_layout(library, argument)} */\n    {name}: {_typed_array(argument)},\n"
        for name, argument in _named(library)
    ]
    parameters += [f"    {name}: number,\n" for name in _counts(library)]
    comment = _comment(library, "Fills the outputs. Throws at bad arguments.", "  /**")
    return f"""{BANNER}
{exported}
export interface Model {{
  /** The bytes of its state. */
  stateSize(): number;
  /** Takes it back to the start. */
  reset(): void;
{comment}
  run(
{"".join(parameters)}  ): void;
}}

/** Gives a model with a state of its own. With no `source`, it reads the .wasm file beside this module. */
export function load(source?: BufferSource | WebAssembly.Module): Promise<Model>;
"""


def _named(library: Library) -> Iterator[tuple[str, Argument]]:
    """The ending keeps a name apart from keywords and macros. Names that would be equal as macros are numbered."""
    taken = set()
    for number, argument in enumerate(library.interface.arguments):
        name = identifier(argument.name)
        while not name[:1].isalpha() or name.upper() in taken:
            name = f"a{number}_{name}".rstrip("_")
        taken.add(name.upper())
        yield f"{name}_{'in' if argument.is_input else 'out'}", argument


def _counts(library: Library) -> list[str]:
    others = enumerate(library.interface.clocks[1:], 2)
    return ["count", *(f"count{number}" for number, _ in others)]


def _constants_of(name: str, argument: Argument) -> dict[str, int | list[str]]:
    """They are macros in C, and exports in an ES module."""
    labels = {f"{name}_{kind}".upper(): list(texts) for kind, texts in argument.labels.items()}
    return {f"{name.upper()}_SIZE": argument.size, **labels}


def _values(library: Library, constants: Mapping[str, int]) -> Iterable[tuple[str, object]]:
    yield from constants.items()
    for name, argument in _named(library):
        yield from _constants_of(name, argument).items()


def _defines(macro: str, constants: Mapping[str, int | list[str]]) -> Iterator[str]:
    for name, value in constants.items():
        text = f"{{{', '.join(map(_c_string, value))}}}" if isinstance(value, list) else value
        yield f"#define {macro}_{name} {text}"


def _layout(library: Library, argument: Argument) -> str:
    """Such as `float[count][3][28][28]`."""
    sizes = [*([] if argument.counted_by is None else [_counts(library)[argument.counted_by]]), *argument.shape] or [1]
    layer = argument.bindings[0].layer
    tokens = f", each from 0 to {layer.sizes[0] - 1}" if argument.is_input and layer.cell.encoding == "tokens" else ""
    is_either = argument.size == 1 and len(argument.labels.get("classes", ())) == 2
    either = ", which is high for the second class and low for the first" * is_either
    return f"{C_TYPES[argument.dtype]}{''.join(f'[{size}]' for size in sizes)}{tokens}{either}"


def _comment(library: Library, ending: str, opening: str = "/*") -> str:
    since = "between two resets" if library.interface.kind == "stream" else "in a sequence"
    limit = f" At most {library.most_steps} steps can run {since}." if library.most_steps else ""
    text = f"{opening} {RUN[library.interface.kind]}{limit} {ending}\N{NO-BREAK SPACE}*/"
    return fill(text, 110, subsequent_indent=" " * (len(opening) + 1)).replace("\N{NO-BREAK SPACE}", " ")


def _typed_array(argument: Argument) -> str:
    return f"{argument.dtype.capitalize()}Array"


def _c_string(text: str) -> str:
    """In UTF-8. A `?` could start a trigraph."""
    characters = (
        chr(x) if 32 <= x < 127 and chr(x) not in '"\\?' else f"\\{x:03o}" for x in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'
