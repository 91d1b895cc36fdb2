"""Array-level wrappers of the kernels: each builds a job, sizes its scratch and reads its sums.

A scratch layout is defined once, by a `compute_*_layout` function in the kernel's file. Its sizes
never decrease with the vector width, so those for MAX_VECTOR_WIDTH suffice on any processor.
"""
