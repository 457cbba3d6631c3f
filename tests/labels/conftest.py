import pytest
from data_files import save

from unetkit.io.options import AS_STATED
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.reading.raw_mask import read_raw_mask


@pytest.fixture(scope="session")
def read_masks(tmp_path_factory):
    """Return a function that saves arrays as mask files and reads them back."""

    def read(arrays, suffix=".png"):
        folder = tmp_path_factory.mktemp("masks")
        suffixes = [suffix] * len(arrays) if isinstance(suffix, str) else suffix
        paths = [
            save(folder / f"{n}{end}", a) for n, (a, end) in enumerate(zip(arrays, suffixes, strict=True))
        ]
        return [read_raw_mask(MaskFiles((path,)), None, AS_STATED)[0] for path in paths]

    return read
