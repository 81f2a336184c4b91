"""The arguments of the event-driven kernels."""

from nndsl.backends.cpu.codegen.records import slice_of
from nndsl.backends.cpu.jobs.selection import SelectedKernel
from nndsl.backends.cpu.jobs.site import CallSite
from nndsl.backends.cpu.kernels import events
from nndsl.passes.event_primitives import EventProduct, EventUpdate, Leaf, ListEvents, MergeEvents
from nndsl.passes.layout import divide_up
from nndsl.tensor.views import view_of


def event_arguments(site: CallSite, selected: SelectedKernel) -> tuple[object, ...]:
    (tensor,) = selected.tensors
    operands = [site.row_start(view_of(x)) for x in tensor.operands]
    match primitive := tensor.primitive:
        case MergeEvents(part=part):
            return events.MergeArguments(
                slice_of(operands), events.list_form(part, site.target), site.row_start(view_of(tensor))
            )
        case ListEvents():
            return events.ListArguments(
                operands[0], site.row_start(view_of(tensor)), events.list_form(primitive, site.target)
            )
        case EventProduct():
            weights = events.PairWeights(*(operands[:3] if operands[2:] else operands[:1] * 3))
            form = events.list_form(primitive.listing, site.target)
            bands = divide_up(site.blocking.columns, site.blocking.block_columns), site.blocking.block_columns
            destination = site.destination(selected.first_sum, bool(selected.fused))
            starts, targets = site.once(events.band_tables, primitive.pairs, *bands)
            return events.ProductArguments(weights, operands[-1], form, destination, starts, targets, *bands)
    assert isinstance(primitive, EventUpdate)
    gates = []
    for gate, listed in zip(primitive.gates, operands[-len(primitive.gates) :], strict=True):
        operand, through = Leaf(*primitive.lines[gate - 1])
        units = tensor.operands[operand].type.size
        form = events.list_form(ListEvents(units), site.target)
        gates.append(events.GateTables(listed, form, *site.once(events.gate_tables, primitive, through, units)))
    return events.UpdateArguments(
        events.PairWeights(*operands[:3]), site.row_start(view_of(tensor)), operands, gates, primitive.pairs.count
    )
