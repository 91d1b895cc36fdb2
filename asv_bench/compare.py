"""Time fastmix against the installed baseline libraries, compare results, and print a table."""

import argparse
import os
import subprocess
import sys
import time
import warnings
from functools import cache
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import benchmarks  # noqa: F401  # Sets the BLAS environment variables before NumPy loads.

# isort: split
import comparisons
import numpy as np
from threadpoolctl import threadpool_limits

DEFAULT_SUITES = [name for name in comparisons.SUITES if name != "sweep"]
MIN_RUN_COUNT, MAX_RUN_COUNT = 3, 20
MIN_TOTAL_SECONDS, MAX_TOTAL_SECONDS = 1.0, 3.0


def measure_best_time(call, max_run_count=MAX_RUN_COUNT):
    """Return the minimum time of repeated calls, fewer if they are slow, and the last result."""
    time.sleep(0.1)  # The previous library's threads may still be busy-waiting.
    times = []
    while len(times) < (max_run_count if sum(times) < MIN_TOTAL_SECONDS else MIN_RUN_COUNT):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if sum(times) > MAX_TOTAL_SECONDS:
            break
    return min(times), result


@cache
def measure_peak_flops(dtype):
    """Return the floating-point operations per second of a large matrix product."""
    matrix = np.ones((3000, 3000), dtype)
    return 2 * len(matrix) ** 3 / measure_best_time(lambda: matrix @ matrix)[0]


def run_comparison(comparison):
    """Return the table row, and whether the results agree.

    A baseline's time is the lower of those with the default BLAS thread count and with one thread.
    """
    run_count = comparison.max_run_count or MAX_RUN_COUNT
    comparison.run_fastmix()  # Loads or compiles the kernels.
    seconds, result = measure_best_time(comparison.run_fastmix, run_count)
    speedups, notes, all_agree = [], [], True
    for name, run_baseline in comparison.baselines.items():
        baseline_seconds, baseline_result = measure_best_time(run_baseline, run_count)
        with threadpool_limits(1, "blas"), patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
            baseline_seconds = min(baseline_seconds, measure_best_time(run_baseline, run_count)[0])
        agrees = bool(comparison.check_results(result, baseline_result))
        suffix = "" if agrees else " (RESULTS DIFFER)"
        speedups.append(f"{baseline_seconds / seconds:.1f}× {name}{suffix}")
        all_agree &= agrees
        if comparison.describe_results:
            notes.append(comparison.describe_results(result, baseline_result))
    if comparison.flop_count:
        peak_fraction = comparison.flop_count / seconds / measure_peak_flops(comparison.dtype)
        notes.append(f"{peak_fraction:.0%} of peak FLOP/s")
    milliseconds = float(f"{seconds * 1e3:.3g}")
    fields = comparison.name, f"{milliseconds:,g}", ", ".join(speedups), ", ".join(notes)
    return f"| {' | '.join(fields)} |", all_agree


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", choices=list(comparisons.SUITES), help="default: all except sweep"
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIRECTORY",
        help="compare default fits of the array X in each .npz file, instead of the default suites",
    )
    parser.add_argument(
        "-k", type=int, default=10, help="the number of components for --data (default: 10)"
    )
    arguments = parser.parse_args()
    if arguments.data and not any(arguments.data.glob("*.npz")):
        parser.error(f"--data: {arguments.data} contains no .npz file")
    return arguments


def main():
    arguments = parse_arguments()
    suite_names = arguments.suites or ([] if arguments.data else DEFAULT_SUITES)
    suites = [comparisons.SUITES[name]() for name in suite_names]
    if arguments.data:
        suites.append(comparisons.generate_file_comparisons(arguments.data, arguments.k))
    warnings.simplefilter("ignore")
    subprocess.run([sys.executable, "-m", "fastmix", "info"], check=True)
    print("\n| job | fastmix, ms | speedup | notes |\n|---|--:|---|---|")
    all_agree = True
    for comparison in chain.from_iterable(suites):
        row, agrees = run_comparison(comparison)
        print(row, flush=True)
        all_agree &= agrees
    sys.exit(0 if all_agree else "Some results differ.")


if __name__ == "__main__":
    main()
