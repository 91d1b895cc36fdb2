"""A Numba pipeline that stops at LLVM IR, so that a kernel is linked and optimized only once.

By default, Numba links, optimizes and generates machine code for every function together with
all its callees, which takes time quadratic in the call depth.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, ClassVar

from numba.core import codegen, compiler, compiler_machinery, config, typed_passes, untyped_passes
from numba.core.compiler_lock import global_compiler_lock

# The dialect has no closures, literal arguments, exceptions or arrays, which the others handle.
_PASSES = [
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
]


@contextmanager
def freeze_numba_config() -> Iterator[None]:
    """Hold Numba's compiler lock, and keep the compiler from rereading the environment.

    It would raise RuntimeError if NUMBA_NUM_THREADS has changed since Numba's threads started.
    """
    with global_compiler_lock:
        reload_config, config.reload_config = config.reload_config, lambda: None
        try:
            yield
        finally:
            config.reload_config = reload_config


class KernelPipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Compiles one function into a `_FunctionLibrary`."""

    def define_pipelines(self) -> list[Any]:
        self.state.library = _FunctionLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.typingctx = _CachingTypingContext(self.state.typingctx)
        manager = compiler_machinery.PassManager("kernel")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class _CachingTypingContext:
    """Numba's typing context, with memoized calls. It tries every overload of each operator."""

    _signatures: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, kwargs: Any) -> Any:
        key = function, tuple(args), tuple(kwargs.items())
        if key not in self._signatures:
            self._signatures[key] = self._context.resolve_function_type(function, args, kwargs)
        return self._signatures[key]


class _FunctionLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The LLVM IR of one function, without its callees. It is never loaded into Numba's JIT."""

    # Numba would store the function's Python environment in its loaded code.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def link_program(self, entry_name: str, symbol: str) -> Any:
        """Return this library and its callees as one optimized module that exports `symbol`."""
        libraries = [self]
        for library in libraries:  # The list grows during the loop.
            callees = dict.fromkeys(library._linking_libraries)
            libraries += [callee for callee in callees if callee not in libraries]
        module = self._final_module
        for library in libraries[1:]:
            module.link_in(library._get_module_for_linking(), preserve=True)
        module.get_function(entry_name).name = symbol
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(module, pass_builder)
        return module
