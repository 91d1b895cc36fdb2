"""Fail if an inner micro-tile loop in these AVX2 object files spills a vector to the stack.

The arguments are built Cython modules, or files from the Numba backend's cache.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

MIN_FMA_COUNT = 8  # A micro-tile is four Vectors of two registers.


def disassemble_file(path: Path) -> dict[int, str]:
    content = path.read_bytes()
    with tempfile.NamedTemporaryFile() as file:
        file.write(content[content.index(b"\x7fELF") :])  # A cache file starts with a checksum.
        file.flush()
        text = subprocess.check_output(
            ["objdump", "-d", "--no-show-raw-insn", file.name], text=True
        )
    return {
        int(address, 16): code
        for address, code in re.findall(r"^ *(\w+):\t(.*)", text, re.MULTILINE)
    }


def find_tile_loops(code: dict[int, str]) -> Iterator[str]:
    """Yield the branch-free loops that apply multiply-adds to a whole micro-tile."""
    last_jump = 0
    for end, instruction in code.items():
        if jump := re.match(r"j\w+ +([0-9a-f]+) ", instruction):
            if last_jump < (start := int(jump[1], 16)) < end:
                loop = "\n".join(code[address] for address in range(start, end) if address in code)
                fma_instructions = re.findall(r"vfn?m(?:add|sub).*%ymm", loop)
                # Only exp shifts integers, and only a polynomial adds constants from memory.
                is_polynomial = re.search(r"vpsll|vfmadd.*\(%rip\)", loop)
                if len(fma_instructions) >= MIN_FMA_COUNT and not is_polynomial:
                    yield loop
            last_jump = end


def has_spill(loop: str) -> bool:
    return bool(re.search(r"%ymm\d+,\S*\(%r[sb]p\)", loop))


if __name__ == "__main__":
    loops = [
        (path, loop)
        for path in sys.argv[1:]
        for loop in find_tile_loops(disassemble_file(Path(path)))
    ]
    reports = [f"{path}:\n{loop}\n" for path, loop in loops if has_spill(loop)]
    print(*reports, f"{len(reports)} of {len(loops)} micro-tile loops spill", sep="\n")
    sys.exit(bool(reports or not loops))
