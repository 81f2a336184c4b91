"""`nndsl run --generate` for a pretrained language model: it prints the text as it comes."""

import sys
from argparse import Namespace
from itertools import chain

from nndsl.cli.terminal import escape_controls, say
from nndsl.errors import ZooError
from nndsl.files import read_text, write_atomically
from nndsl.model import Model
from nndsl.runtime.generation import Decoding
from nndsl.runtime.text_generation import text_pieces, with_ends

NO_END = "none"  # for `--until`


def continue_prompt(model: Model, options: Namespace) -> None:
    """Gives the prompt and what follows it; or, with `--chat`, the answer alone."""
    if options.keep or options.columns or options.ignore:
        raise ZooError("this model continues one text, so it takes no `--keep`, `--columns` or `--ignore`")
    prompt = read_text(options.input) if options.input else options.prime or ""
    stop = ... if options.until is None else None if options.until == NO_END else options.until.replace("\\n", "\n")
    temperature = 1.0 if options.temperature is None else options.temperature
    decoding = Decoding(
        temperature, options.top_k, options.top_p, with_ends(stop, model.preparation), options.seed or 0
    )
    asked = [{"role": "user", "content": prompt}] if options.chat else prompt
    pieces = text_pieces(model.engine, model.preparation, asked, options.generate, decoding)
    start = ("" if options.chat else prompt) + next(pieces)  # all that can be refused is, before anything is printed
    if options.output:
        write_atomically(options.output, (start + "".join(pieces)).encode())
        say(f"wrote {options.output}")
        return
    for piece in chain([start], pieces, "\n"):
        sys.stdout.write(escape_controls(piece))
        sys.stdout.flush()
