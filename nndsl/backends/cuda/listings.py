"""The back end's own stages as text, for `nndsl compile --emit`."""

from collections.abc import Sequence

from nndsl.backends.cuda.codegen.compiler import ptx_of
from nndsl.backends.cuda.codegen.operands import Specialization
from nndsl.backends.cuda.codegen.source import Geometry
from nndsl.backends.cuda.driver.discovery import check_extra
from nndsl.backends.cuda.kernels.launches import Code, generate, plan_of, size_class
from nndsl.errors import ZooError
from nndsl.passes.pipeline import CUDA_PASSES, run_passes
from nndsl.schedule.plan import Plan
from nndsl.schedule.printer import show_plan
from nndsl.tensor.program import Extents, Program

SHOWN_CAPABILITY = (8, 0)


def is_repeated(plan: Plan) -> bool:
    """Whether it is a step of training."""
    return bool(plan.program.updates and plan.program.inputs)


def codes_of(programs: Sequence[Program], extents: Extents) -> list[Code]:
    """As a GPU would run them in float32."""
    legal = (run_passes(CUDA_PASSES, program) for program in programs)
    plans = (plan_of(part) for program in legal for part in (program.prologue, program) if part)
    return [
        generate(x, Specialization(Geometry(), "float32", size_class(x, extents), repeats=is_repeated(x)))
        for x in plans
    ]


def show_codes(codes: Sequence[Code], stage: str) -> str:
    kernels = dict.fromkeys(kernel for code in codes for kernel in code.kernels)
    match stage:
        case "plan":
            return "\n".join(show_plan(code.plan, "at once:") for code in codes).rstrip()
        case "source":
            return "\n\n".join(kernel.text for kernel in kernels).rstrip()
        case "ptx":
            check_extra()
            return "\n".join(ptx_of(kernel, SHOWN_CAPABILITY) for kernel in kernels).rstrip()
    raise ZooError(f"the target `cuda` has no stage `{stage}`", hint="choose `plan`, `source` or `ptx`")
