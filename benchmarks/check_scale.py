"""Time and peak memory of checking 1,000 and 10,000 small images. Both should grow no faster than the count.

python benchmarks/check_scale.py [COUNT ...]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image

SIDE = 128


def write_cases(root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:SIDE, :SIDE]
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for number in range(count):
        row, column, radius = rng.integers(20, SIDE // 2, 3)
        mask = (y - row) ** 2 + (x - column) ** 2 < radius**2
        image = rng.integers(0, 128, (SIDE, SIDE, 3), dtype=np.uint8) + np.uint8(100) * mask[..., None]
        PIL.Image.fromarray(image).save(root / "images" / f"{number}.jpg")
        PIL.Image.fromarray(mask).save(root / "masks" / f"{number}_mask.png", compress_level=1)


def measure(root: Path, max_kept_bytes: int | None) -> tuple[float, float]:
    """Seconds and peak megabytes of this process, which must be a fresh one."""
    from unetkit.data.source import as_source
    from unetkit.data.survey import survey
    from unetkit.errors import raise_faults

    start = time.perf_counter()
    raise_faults(survey(as_source(root), max_kept_bytes).faults)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main(counts: list[int]) -> None:
    print(f"{'cases':>7} {'images kept':>12} {'seconds':>8} {'ms a case':>10} {'peak MB':>8}")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_cases(Path(folder), count)
            for label, max_kept_bytes in (("none", 0), ("default", None)):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    seconds, megabytes = pool.submit(measure, Path(folder), max_kept_bytes).result()
                each_ms = 1000 * seconds / count
                print(f"{count:>7} {label:>12} {seconds:>8.2f} {each_ms:>10.2f} {megabytes:>8.0f}")


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [1000, 10_000])
