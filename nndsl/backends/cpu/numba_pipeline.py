"""Numba's compiler, without the work that a kernel has no use for. That is a third of the time of a `cfunc`.

A kernel's Python is one call of an intrinsic, so there is nothing to rewrite, inline or put in SSA form. It counts no
references, so it needs none of the rounds of optimization that prepare for their pruning.
"""

from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager

PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    typed_passes.NopythonTypeInference,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class OnceOptimizedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Runs only the last of Numba's three rounds of LLVM passes, which holds all that the other two do."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        passes, builder = self.codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class KernelCompiler(CompilerBase):  # type: ignore[misc]
    """A `pipeline_class` for `cfunc`."""

    def define_pipelines(self) -> list[PassManager]:
        self.state.library = OnceOptimizedLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        pipeline = PassManager("kernel")
        for each in PASSES:
            pipeline.add_pass(each)
        pipeline.finalize()
        return [pipeline]
