"""Other libraries that tests compare with."""

from importlib import import_module

import pytest


def monai(module):
    """Return a module of MONAI. The test is skipped only if MONAI needs what a newer torch has removed."""
    try:
        return import_module(f"monai.{module}")
    except AttributeError as error:
        if "torch.jit" not in str(error):
            raise
        pytest.skip(f"MONAI cannot be imported with this torch: {error}")
