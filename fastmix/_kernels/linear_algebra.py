"""Dense linear algebra in float64, on the small row-major matrices of one component."""

from fastmix._kernels.dialect import Doubles, compute_scalar_log, compute_scalar_sqrt

SMALL_PIVOT = 1e-2  # Of its diagonal element
POWER_STEPS = 20  # Converges for an eigenvalue that is 1.2 times the next, as a spike is.


def fill_doubles(target: Doubles, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


def copy_scaled(target: Doubles, source: Doubles, factor: float, count: int) -> None:
    for i in range(count):
        target[i] = source[i] * factor


def add_scaled_doubles(target: Doubles, source: Doubles, factor: float, count: int) -> None:
    for i in range(count):
        target[i] += source[i] * factor


def compute_dot_product(left: Doubles, right: Doubles, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


def add_row_combination(
    target: Doubles, length: int, rows: Doubles, d: int, factors: Doubles, step: int, n_rows: int
) -> None:
    """Add `factors[b * step] * rows[b, :length]` to `target`, for each b < n_rows."""
    for b in range(0, n_rows - 3, 4):  # Four rows share each load and store of `target`.
        row = rows + b * d
        f0 = factors[b * step]
        f1 = factors[(b + 1) * step]
        f2 = factors[(b + 2) * step]
        f3 = factors[(b + 3) * step]
        for i in range(length):
            target[i] += f0 * row[i] + f1 * row[d + i] + (f2 * row[2 * d + i] + f3 * row[3 * d + i])
    for b in range(n_rows // 4 * 4, n_rows):
        add_scaled_doubles(target, rows + b * d, factors[b * step], length)


def multiply_transposed(target: Doubles, matrix: Doubles, vector: Doubles, d: int) -> None:
    """Set `target` to matrixᵀ · vector."""
    fill_doubles(target, 0.0, d)
    add_row_combination(target, d, matrix, d, vector, 1, d)


def factorize_cholesky(upper: Doubles, matrix: Doubles, min_pivots: Doubles, d: int) -> float:
    """Set `upper` to U, where UᵀU = matrix, and return the log-determinant.

    A diagonal element of `matrix` is raised in place where its pivot is below `min_pivots`.
    """
    log_determinant = 0.0
    for a in range(d):
        row = upper + (a * d + a)
        fill_doubles(upper + a * d, 0.0, a)
        copy_scaled(row, matrix + (a * d + a), -1.0, d - a)
        add_row_combination(row, d - a, upper + a, d, upper + a, d, a)
        pivot = max(-row[0], min_pivots[a])
        if pivot < SMALL_PIVOT * matrix[a * d + a]:
            for b in range(1, d - a):  # Bounds U for an indefinite matrix (Gill and Murray).
                pivot = max(pivot, row[b] / matrix[(a + b) * (d + 1)] * row[b])
        matrix[a * d + a] += pivot + row[0]
        row[0] = -pivot
        copy_scaled(row, row, -1.0 / compute_scalar_sqrt(pivot), d - a)
        log_determinant += compute_scalar_log(pivot)
    return log_determinant


def invert_cholesky(lower: Doubles, upper: Doubles, d: int) -> None:
    """Set `lower` to the inverse of Uᵀ, which whitens."""
    for a in range(d):
        row = lower + a * d
        fill_doubles(row, 0.0, d)
        add_row_combination(row, a, lower, d, upper + a, d, a)
        row[a] = -1.0
        copy_scaled(row, row, -1.0 / upper[a * d + a], a + 1)


def compute_precision(precision: Doubles, lower: Doubles, d: int) -> None:
    """Set `precision` to WᵀW, for the lower triangular W."""
    for a in range(d):
        row = precision + a * d
        fill_doubles(row, 0.0, a + 1)
        add_row_combination(row, a + 1, lower + a * d, d, lower + (a * d + a), d, d - a)
        for b in range(a):
            precision[b * d + a] = row[b]


def orthonormalize_row(rows: Doubles, index: int, d: int) -> None:
    """Make row `index` a unit vector that is orthogonal to the orthonormal rows before it."""
    row = rows + index * d
    for other in range(index):
        overlap = compute_dot_product(row, rows + other * d, d)
        add_scaled_doubles(row, rows + other * d, -overlap, d)
    copy_scaled(row, row, 1.0 / compute_scalar_sqrt(compute_dot_product(row, row, d) + 1e-300), d)


def find_next_axis(axes: Doubles, index: int, matrix: Doubles, d: int, scratch: Doubles) -> None:
    """Set row `index` of `axes` to the top eigenvector of `matrix` orthogonal to earlier rows."""
    axis = axes + index * d
    for a in range(d):
        axis[a] = (a + index + 1) * (a + 7) * 7919 % 101 - 49.5  # Arbitrary, and never zero
    for _ in range(POWER_STEPS):
        orthonormalize_row(axes, index, d)
        multiply_transposed(scratch, matrix, axis, d)
        copy_scaled(axis, scratch, 1.0, d)
    orthonormalize_row(axes, index, d)
