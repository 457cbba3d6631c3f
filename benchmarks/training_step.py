"""Training steps a second with one replica and with two, alone and beside one busy process."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import runs

import unetkit

STEPS = {
    "chase": ({"patch": [96, 96], "batch": 16}, 80),
    "hippocampus": ({"patch": [40] * 3, "batch": 4}, 24),
}


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def steps_a_second(data: Path, training: dict, steps: int) -> float:
    """Leave out the first quarter, in which PyTorch prepares its kernels."""
    with tempfile.TemporaryDirectory() as folder:
        unetkit.train(data, folder, steps=steps, config={"training": training | {"validation_share": 0}})
        rows = [line.split(",") for line in Path(folder, "log.csv").read_text().splitlines()[1:]]
    first, last = rows[len(rows) // 4], rows[-1]
    return (int(last[1]) - int(first[1])) / (float(last[2]) - float(first[2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds a folder for each set, with train/")
    data, rows = parser.parse_args().data, []
    for name, (training, steps) in STEPS.items():
        for replicas in (1, 2):
            row = {"Set": name, "Replicas": replicas}
            for title, beside in {"Alone": nullcontext, "Beside a busy process": busy_process}.items():
                with beside():
                    row[title] = steps_a_second(
                        data / name / "train", training | {"replicas": replicas}, steps
                    )
            rows.append(row)
    runs.table("Steps a second", rows)


if __name__ == "__main__":
    main()
