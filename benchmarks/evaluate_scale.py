"""The time and peak memory of `evaluate --out` on many small cases.

Usage: python benchmarks/evaluate_scale.py [CASES]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image

SIDE = 32


def write_masks(root: Path, cases: int) -> None:
    random = np.random.default_rng(0)
    for folder in ("predicted", "truth"):
        (root / folder).mkdir()
        for case in range(cases):
            mask = np.zeros((SIDE, SIDE), np.uint8)
            y, x = random.integers(4, 10, 2)
            mask[y : y + 16, x : x + 16] = 255
            PIL.Image.fromarray(mask).save(root / folder / f"{case}.png")


def main() -> None:
    cases = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    with tempfile.TemporaryDirectory() as folder:
        write_masks(Path(folder), cases)
        command = [sys.executable, "-m", "unetkit", "evaluate", "predicted", "truth", "--out", "scores"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{cases:,} cases: {used.ru_utime + used.ru_stime:.1f} CPU seconds, {used.ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
