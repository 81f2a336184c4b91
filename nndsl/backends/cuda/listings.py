"""The back end's own stages as text, for `nndsl compile --emit`."""

from collections.abc import Sequence

from nndsl.backends.cuda.choice import check_extra
from nndsl.backends.cuda.compiler import ptx_of
from nndsl.backends.cuda.kernels import Code, generate
from nndsl.backends.cuda.source import Geometry
from nndsl.errors import ZooError
from nndsl.schedule.hoisting import hoisted
from nndsl.schedule.printer import show_plan
from nndsl.tensor.program import Program

SHOWN_CAPABILITY = (8, 0)


def codes_of(programs: Sequence[Program]) -> list[Code]:
    """As a GPU would run them in float32."""
    return [generate(part, Geometry(), "float32") for program in programs for part in hoisted(program) if part]


def listing_of(programs: Sequence[Program], stage: str) -> str:
    return show_codes(codes_of(programs), stage)


def show_codes(codes: Sequence[Code], stage: str) -> str:
    kernels = dict.fromkeys(kernel for code in codes for kernel in code.kernels)
    match stage:
        case "plan":
            return "\n".join(show_plan(code.plan) for code in codes).rstrip()
        case "source":
            return "\n\n".join(kernel.text for kernel in kernels).rstrip()
        case "ptx":
            check_extra()
            return "\n".join(ptx_of(kernel, SHOWN_CAPABILITY) for kernel in kernels).rstrip()
    raise ZooError(f"the target `cuda` has no stage `{stage}`", hint="choose `plan`, `source` or `ptx`")
