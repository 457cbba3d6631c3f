"""Time and peak memory of reading a generated CT series, against SimpleITK's series reader.

    python benchmarks/read_series.py [--slices 100 1000] [--repeats 3]

Each read runs in a fresh process, from the folder's path to an array of Hounsfield units: finding and
sorting the series counts, importing does not. Files are in the page cache. Needs Linux and 0.6 GB of
temporary space for 1000 slices.
"""

import argparse
import tempfile
import time
import zlib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
from runs import in_fresh_process

SIDE = 512


def write_series(folder: Path, count: int, stored: Callable[[int], np.ndarray] | None = None) -> None:
    """Write uncompressed slices with shuffled names and a header about as long as a scanner's."""
    from pydicom import Dataset, uid

    random = np.random.default_rng(0)
    pixels = random.integers(0, 3000, (SIDE, SIDE), np.uint16)
    dataset = Dataset()
    dataset.update({"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "PatientID": "phantom"})
    dataset.update({"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4", "SeriesNumber": 1})
    dataset.update({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [0.7, 0.7]})
    dataset.update({"RescaleSlope": 1, "RescaleIntercept": -1024, "SliceThickness": 0.5})
    vendor = dataset.private_block(0x0019, "benchmark", create=True)
    for number in range(100):
        vendor.add_new(number, "DS", "1.5")
    for index, name in enumerate(random.permutation(count)):
        dataset.set_pixel_data(stored(index) if stored else np.roll(pixels, index, axis=0), "MONOCHROME2", 12)
        dataset.ImagePositionPatient, dataset.InstanceNumber = [-180, -180, index / 2], index + 1
        dataset.save_as(folder / f"IM{name}", enforce_file_format=True)


def with_unetkit(folder: Path) -> np.ndarray:
    from unetkit import io

    return io.read(folder).array


def with_simpleitk(folder: Path):
    """Return the image itself, so that it is not charged for a copy into NumPy."""
    import SimpleITK as sitk

    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()


READERS = {
    "unetkit": (with_unetkit, ["unetkit.io.dicom.grouping", "unetkit.io.dicom.volume"]),
    "SimpleITK": (with_simpleitk, ["SimpleITK"]),
}


def peak_megabytes() -> float:
    """Unlike `getrusage`, this does not inherit the parent's peak."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def measure(name: str, folder: Path) -> tuple[float, float, int]:
    """Return the seconds, the rise in peak memory, and a checksum of the voxels."""
    read, modules = READERS[name]
    for module in modules:
        import_module(module)
    before, start = peak_megabytes(), time.perf_counter()
    volume = read(folder)
    seconds, megabytes = time.perf_counter() - start, peak_megabytes() - before
    array = volume if name == "unetkit" else import_module("SimpleITK").GetArrayViewFromImage(volume)
    return seconds, megabytes, zlib.crc32(array.astype(np.int16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slices", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Slices | Reader | Median time | Per slice | Rise in peak memory |\n|---|---|---|---|---|")
    for count in options.slices:
        with tempfile.TemporaryDirectory() as folder:
            write_series(Path(folder), count)
            rounds = [
                [in_fresh_process(measure, name, Path(folder)) for name in READERS]
                for _ in range(options.repeats)
            ]
        if len({checksum for results in rounds for _, _, checksum in results}) > 1:
            raise SystemExit("The readers disagree about the voxels.")
        for name, (seconds, megabytes, _) in zip(READERS, np.median(rounds, axis=0), strict=True):
            slice_ms = seconds / count * 1e3
            print(f"| {count} | {name} | {seconds:.2f} s | {slice_ms:.2f} ms | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
