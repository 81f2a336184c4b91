"""The back end's own stages as text, for `nndsl compile --emit`."""

from collections.abc import Sequence

from nndsl.backends.cuda.codegen.addressing import Variant
from nndsl.backends.cuda.codegen.compiler import ptx_of
from nndsl.backends.cuda.codegen.writer import DeviceProperties
from nndsl.backends.cuda.driver.discovery import check_extra
from nndsl.backends.cuda.kernels.launches import LaunchPlan, generate, is_training_step, plan_of, size_class
from nndsl.errors import ZooError
from nndsl.passes.pipeline import CUDA_PASSES, run_passes
from nndsl.schedule.plan import show_plan
from nndsl.tensor.program import Extents, Program

SHOWN_CAPABILITY = (8, 0)  # a listing asks no GPU for its own


def launch_plans(programs: Sequence[Program], extents: Extents) -> list[LaunchPlan]:
    """The launches with which a GPU would run the programs in float32."""
    legal = (run_passes(CUDA_PASSES, program) for program in programs)
    plans = (plan_of(part) for program in legal for part in (program.prologue, program) if part)
    return [
        generate(x, Variant(DeviceProperties(), "float32", size_class(x, extents), repeats=is_training_step(x)))
        for x in plans
    ]


def show_launch_plans(plans: Sequence[LaunchPlan], stage: str) -> str:
    kernels = dict.fromkeys(kernel for each in plans for kernel in each.kernels)
    match stage:
        case "plan":
            return "\n".join(show_plan(each.plan, "at once:") for each in plans).rstrip()
        case "source":
            return "\n\n".join(kernel.text for kernel in kernels).rstrip()
        case "ptx":
            check_extra()
            return "\n".join(ptx_of(kernel, SHOWN_CAPABILITY) for kernel in kernels).rstrip()
    raise ZooError(f"the target `cuda` has no stage `{stage}`", hint="choose `plan`, `source` or `ptx`")
