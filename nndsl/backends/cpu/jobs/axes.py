"""The axes that a kernel sums along."""

from nndsl.backends.cpu.codegen.abi import Access, Axis
from nndsl.backends.cpu.jobs.blocking import AxisName
from nndsl.backends.cpu.jobs.site import Site
from nndsl.tensor.views import View

ONCE, NEVER = Axis(1, 0, 0), Axis(0, 0, 0)


def summed_axes(
    site: Site, views: list[View], time: bool, batch: bool, positions: bool
) -> tuple[list[Access], list[Axis], AxisName]:
    """Three axes to sum along, and the name of the innermost. Steps at which an operand is zero are left out."""
    first = max(0, *(view.delay for view in views)) if time else 0
    steps = site.extents.steps + min(0, *(view.delay for view in views)) - first if time else 1
    places = len(views[-1].window.origins) if views[-1].window else views[-1].base.type.positions
    lengths: dict[AxisName, int] = {
        "time": steps,
        "batch": site.extents.batch if batch else 1,
        "position": places if positions else 1,
    }
    names: list[AxisName] = ["time", "batch", "position"]
    if lengths["position"] == 1:
        if all(site.stride(view, "time") == lengths["batch"] * site.stride(view, "batch") for view in views):
            lengths["time"], lengths["batch"] = 1, lengths["time"] * lengths["batch"]  # in the order of memory
        names = ["position", *sorted(names[:2], key=lengths.__getitem__)]
    axes = [Axis(lengths[name], site.stride(views[0], name), site.stride(views[-1], name)) for name in names]
    if steps <= 0:
        axes, first = [ONCE, NEVER, NEVER], 0
    accesses = [site.access(view, first if time else None, positions=not positions) for view in views]
    return accesses, axes, names[2]


def all_rows(site: Site, views: list[View]) -> tuple[list[Access], list[Axis], AxisName]:
    """The `summed_axes` of a weight's gradient: every step, example and position."""
    return summed_axes(site, views, views[0].base.type.time, batch=True, positions=True)
