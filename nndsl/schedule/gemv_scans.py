"""Marks the small stages of scans as GEMVs. With few rows a scan is bound by latency, so its sums stay in registers."""

from dataclasses import replace

from nndsl.passes.primitives import HalvedProduct
from nndsl.passes.rematerialization import has_axes
from nndsl.schedule.fusion import make_plan
from nndsl.schedule.plan import Plan, Stage, Step
from nndsl.tensor.contractions import Product
from nndsl.tensor.views import view_of

MOST_INPUT_WEIGHTS = 2**11  # so few multiply-adds fit in the cycles that a step spends waiting for the last
MOST_WEIGHTS = 2**14 + MOST_INPUT_WEIGHTS  # beyond a loop of 64 kB, loading the weights hides what the GEMV saves
PLAIN = (Product, HalvedProduct)
MOST_SUMS = 12  # each needs a register, of which AVX2 has 16


def for_few_rows(plan: Plan) -> Plan:
    """A tiny input product fills idle slots of the step. A larger one is one GEMM for all steps."""
    stages = (stage for step in plan.steps if step.direction for stage in step.stages if stage.sums)
    is_tiny = all(_is_small(stage) and _input_weights(stage) <= MOST_INPUT_WEIGHTS for stage in stages)
    plan = plan if is_tiny or has_axes(plan.program) else make_plan(plan.program, plan.streaming, few_rows=True)

    def marked(step: Step) -> Step:
        stages = tuple(replace(stage, row_by_row=_is_small(stage)) for stage in step.stages)
        return replace(step, stages=stages) if step.direction else step

    return replace(plan, phases=tuple(replace(phase, steps=tuple(map(marked, phase.steps))) for phase in plan.phases))


def _input_weights(stage: Stage) -> int:
    return sum(x.operands[1].type.size for x in stage.sums if not view_of(x.operands[0]).delay)


def _is_small(stage: Stage) -> bool:
    is_dense = all(type(x.primitive) in PLAIN and not view_of(x.operands[0]).window for x in stage.sums)
    is_plain = is_dense and stage.type.positions == 1 and 0 < len(stage.sums) <= MOST_SUMS
    return is_plain and sum(x.operands[1].type.size for x in stage.sums) <= MOST_WEIGHTS
