"""Write a model as ONNX."""

import os
from pathlib import Path

from unetkit.api.out_folder import check_free
from unetkit.atomic import write_bytes
from unetkit.deploy.onnx_export import largest_difference, to_onnx
from unetkit.errors import UnetkitError, naming
from unetkit.inference.model import Model, load
from unetkit.runtime.graph import ConversionError


def export(
    model: str | os.PathLike[str] | Model, out: str | os.PathLike[str], *, overwrite: bool = False
) -> float:
    """Write one ONNX file for images of any size, if it gives the probabilities that PyTorch does.

    Returns the largest difference that the check found.
    """
    path = Path(out)
    if path.suffix.lower() != ".onnx":
        raise UnetkitError(f"{path} does not end in .onnx. Give --out a name that does.")
    check_free(path, overwrite)
    loaded = model if isinstance(model, Model) else load(model)
    with naming(f"Cannot export {'the model' if model is loaded else model}"):
        try:
            graph = to_onnx(loaded)
            difference = largest_difference(loaded, graph)
        except ConversionError as reason:
            raise UnetkitError(f"{reason}. Try torch.onnx.export on `model.network`.") from reason
    write_bytes(path, graph.SerializeToString())
    return difference
