"""Compiles a kernel for any `Target`, by llvmlite alone. For the host, `jit.py` leaves that to Numba."""

from functools import cache

from llvmlite import binding as llvm
from llvmlite import ir

from nndsl.backends.cpu.codegen.emitter import WORD
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target


@cache
def target_machine(target: Target) -> llvm.TargetMachine:
    """It turns a module into an object file (`emit_object`) or into text (`emit_assembly`)."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    architecture = llvm.Target.from_triple(target.triple)
    return architecture.create_target_machine(target.cpu, target.features, opt=3, reloc="pic", codemodel="small")


def optimized_module(kernel: Kernel, symbol: str) -> llvm.ModuleRef:
    """It holds the kernel as the function `symbol`."""
    machine = target_machine(kernel.target)
    module = ir.Module()
    module.triple = kernel.target.triple
    module.data_layout = str(machine.target_data)
    function = ir.Function(module, ir.FunctionType(WORD, [WORD] * kernel.arity), symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(kernel.emit(builder, function.args))
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)
    return parsed
