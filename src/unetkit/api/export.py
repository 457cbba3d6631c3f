"""Writing a model as ONNX."""

import os
from pathlib import Path

from unetkit.api.out_folder import check_free
from unetkit.atomic import write_bytes
from unetkit.deploy.onnx_export import largest_difference, to_onnx
from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding, option
from unetkit.inference.model import Model, load
from unetkit.runtime.graph import ConversionError


def export(
    model: str | os.PathLike[str] | Model, out: str | os.PathLike[str], *, overwrite: bool = False
) -> float:
    """Write one ONNX file for images of any size, if it gives the probabilities that PyTorch does.

    Args:
        model: A run folder, a model file or a `Model`.
        out: The file to write. Its name ends in ".onnx".
        overwrite: Whether `out` may be replaced.

    Returns:
        The largest difference from PyTorch's probabilities that the check found.

    Example:
        `unetkit.export("run", "model.onnx")`
    """
    path = Path(out)
    if path.suffix.lower() != ".onnx":
        remedy = f"Give {option('out')} a name that does."
        raise UnetkitError(Finding("bad_option", f"{path} does not end in .onnx.", remedy, [path]))
    check_free(path, overwrite)
    loaded = model if isinstance(model, Model) else load(model)
    with naming(f"Cannot export {'the model' if model is loaded else model}"):
        try:
            graph = to_onnx(loaded)
            difference = largest_difference(loaded, graph)
        except ConversionError as reason:
            remedy = "`predict` can still run the model. To export, train with another encoder."
            raise UnetkitError(Finding("not_exportable", f"{reason}.", remedy)) from reason
    write_bytes(path, graph.SerializeToString())
    return difference
