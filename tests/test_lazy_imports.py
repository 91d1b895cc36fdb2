"""Kernels compile and run when imports are lazy, either globally or by the `lazy` keyword."""

import re
import shutil
import sys

from processes import (
    PACKAGE_ROOT,
    compute_fit_digest,
    count_annulus_rows,
    print_annulus_counts,
    run_in_subprocess,
)


def _print_fit_digest_with_lazy_imports():
    assert sys.get_lazy_imports() == "all"
    assert count_annulus_rows(1_000_000) == [10, 10]
    print(compute_fit_digest())


def test_fit_is_identical_when_all_imports_are_lazy(backend, tmp_path):
    digest = run_in_subprocess(
        _print_fit_digest_with_lazy_imports,
        PYTHON_LAZY_IMPORTS="all",  # Equivalent to `-X lazy_imports=all`
        FASTMIX_BACKEND=backend,
        FASTMIX_CACHE_DIR=tmp_path,  # An empty cache forces Numba to compile.
    )
    assert digest == compute_fit_digest()


def test_kernel_files_may_use_lazy_imports(tmp_path):
    shutil.copytree(PACKAGE_ROOT / "fastmix", tmp_path / "fastmix")
    for path in (tmp_path / "fastmix" / "_kernels").glob("*.py"):
        source = re.sub("(?m)^from fastmix", "lazy from fastmix", path.read_text("utf-8"))
        path.write_text(source, "utf-8")
    output = run_in_subprocess(
        print_annulus_counts,
        package_root=tmp_path,
        FASTMIX_BACKEND="numba",
        FASTMIX_CACHE_DIR=tmp_path / "cache",
    )
    assert output == "[10, 10]"
