"""Time and memory of reading, writing and measuring a time series, at a usual length and at ten times that.

Run `python benchmarks/time_series.py`. Times are CPU seconds, and the peak is what Python has allocated.
"""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import unetkit
from unetkit import io
from unetkit.io.frames.writing import collecting_frames

SHAPES = {".nii.gz": (10, 192, 192), ".tif": (512, 512), ".ome.zarr": (512, 512)}


def write(path: Path, shape: tuple[int, ...], count: int) -> None:
    distance = np.linalg.norm(np.indices(shape).T - np.divide(shape, 2), axis=-1).T.astype(np.float32)
    labels = io.StatedLabels("classes", ((1, "ventricle"),), 0)
    with collecting_frames(path.parent, range(count)) as writer:
        for index in range(count):
            writer.add(
                io.Image(np.uint8(distance < 20 + index % 10), "zyx"[-len(shape) :], stated_labels=labels)
            )
        writer.write(path)


def read(path: Path, *_: object) -> None:
    for _frame in io.read_frames(path):
        pass


def measure(path: Path, *_: object) -> None:
    unetkit.measure(path)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for suffix, shape in SHAPES.items():
            for count in (2, 30, 300):  # The first round only loads the libraries.
                path, results = Path(folder, f"{count}{suffix}"), []
                for step in (write, read, measure):
                    start = time.process_time()
                    tracemalloc.start()
                    step(path, shape, count)
                    peak = tracemalloc.get_traced_memory()[1] / 2**20
                    tracemalloc.stop()
                    results.append(f"{step.__name__} {time.process_time() - start:.2f} s, {peak:.0f} MiB")
                if count > 2:
                    print(f"{suffix}, {count} frames: {'; '.join(results)}")


if __name__ == "__main__":
    main()
