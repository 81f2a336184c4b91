"""A plan as text, for `nndsl compile --emit plan`."""

from nndsl.schedule.plan import Plan
from nndsl.tensor.printer import namer, show_tensor

SCANS = {1: "scan forward", -1: "scan backward"}


def show_plan(plan: Plan, heading: str | None = None) -> str:
    name = namer(plan.program)
    staged = {tensor for stage in plan.stages for tensor in stage.tensors}
    lines = [show_tensor(x, name) for x in plan.program.tensors if x not in staged and name(x).startswith("%")]
    for phase in plan.phases:
        lines.append(heading or f"phase, split by {'rows' if phase.by_rows else 'weights'}:")
        for step in phase.steps:
            indent = "    " if step.direction else "  "
            lines += [f"  {SCANS[step.direction]}:"] if step.direction else []
            for stage in step.stages:
                lines.append(f"{indent}stage, storing {', '.join(map(name, stage.stored))}:")
                lines += [f"{indent}  {show_tensor(tensor, name)}" for tensor in stage.tensors]
    return "\n".join(lines) + "\n"
