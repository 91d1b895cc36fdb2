"""Build the Cython backend from the kernels' source. It is skipped if no C compiler works."""

import os
import platform
import runpy
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

KERNELS_DIRECTORY = Path("fastmix/_kernels")
X86_FLAGS = {
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mpopcnt"],
    "avx2": ["-mavx2", "-mfma", "-mpopcnt"],
    "sse2": [],
}
COMPILE_FLAGS = [
    "-O3",
    "-g0",
    "-fwrapv",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "--param=large-function-insns=1200",  # Inlining everything makes loops spill registers.
    "--param=large-function-growth=10",
    "-Wno-psabi",
    "-Wno-unused",
]


def create_kernel_extensions() -> list[Extension]:
    """Return one module per instruction set and precision. The backend selects at load time."""
    translate_kernels = runpy.run_path("fastmix_cy/translate.py")["translate_kernels"]
    dialect_path = KERNELS_DIRECTORY / "dialect.py"
    get_build_constants = runpy.run_path(str(dialect_path))["get_build_constants"]
    sources = [
        path.read_text("utf-8")
        for path in sorted(KERNELS_DIRECTORY.glob("*.py"))
        if path != dialect_path
    ]
    fingerprint = runpy.run_path("fastmix/_runtime/fingerprint.py")["KERNELS_FINGERPRINT"]
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    extensions = []
    for instruction_set, flags in (X86_FLAGS if is_x86 else {"neon": []}).items():
        for bits in 32, 64:
            constants = get_build_constants(instruction_set, bits)
            pyx_path = Path(f"build/generated/{instruction_set}_{bits}.pyx")
            pyx_path.parent.mkdir(parents=True, exist_ok=True)
            code = translate_kernels(dialect_path.read_text("utf-8"), sources, constants)
            pyx_path.write_text(f"{code}FINGERPRINT = {fingerprint!r}\n", "utf-8")
            macros = {
                "BITS": bits,
                "REGISTER_WIDTH": constants["REGISTER_WIDTH"],
                "REGISTERS_PER_VECTOR": constants["REGISTERS_PER_VECTOR"],
                "CYTHON_INLINE": "inline __attribute__((always_inline))",
            }
            extension = Extension(
                f"fastmix_cy.{pyx_path.stem}",
                [str(pyx_path)],
                include_dirs=["fastmix_cy"],
                depends=["fastmix_cy/dialect.h"],
                define_macros=[(key, str(value)) for key, value in macros.items()],
                extra_compile_args=COMPILE_FLAGS + flags,
            )
            extensions.append(extension)
    return extensions


class BuildKernels(build_ext):
    """Builds the modules in parallel, enabling OpenMP if the compiler supports it."""

    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.process_cpu_count()
        if self.supports_openmp():
            loop_extension = next(
                extension
                for extension in self.extensions
                if extension.name == "fastmix_cy.parallel"
            )
            loop_extension.extra_compile_args = loop_extension.extra_link_args = ["-fopenmp"]
        super().build_extensions()

    def supports_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "openmp.c")
            source.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }")
            try:
                objects = self.compiler.compile(
                    [str(source)], directory, extra_postargs=["-fopenmp"]
                )
                self.compiler.link_shared_object(
                    objects, "a", directory, extra_postargs=["-fopenmp"]
                )
            except BaseError, CCompilerError:
                return False
        return True


loop_extension = Extension("fastmix_cy.parallel", ["fastmix_cy/parallel.pyx"])
extensions = cythonize(
    [loop_extension, *create_kernel_extensions()], build_dir="build/c", quiet=True
)
for extension in extensions:
    extension.optional = True  # Set last, because cythonize returns new objects.
setup(ext_modules=extensions, cmdclass={"build_ext": BuildKernels})
