"""Making a model faster and smaller, while its Dice on unseen cases stays within a tolerance."""

import os
from pathlib import Path
from typing import Any

from unetkit.api.out_folder import check_free
from unetkit.config.model_metadata import MODEL_FILE
from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import DataSource, as_source
from unetkit.deploy.candidates import is_int8
from unetkit.deploy.search import Optimized, fastest_form
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.inference.model import Model, load
from unetkit.training.fine_tuning import evidence_of


def optimize(
    model: str | os.PathLike[str] | Model,
    data: str | Path | DataSource,
    out: str | os.PathLike[str],
    *,
    tolerance: float = 0.002,
    overwrite: bool = False,
    **data_options: Any,
) -> Optimized:
    """Write the fastest pruned or int8 form of a model in which no class loses more Dice than `tolerance`.

    Args:
        model: A run folder, a model file or a `Model`.
        data: Labelled data, as for `train`. Its classes and channels are matched with the model's by name.
            Dice is measured only on the cases of patients that the model never learned from.
        out: The model file to write.
        tolerance: The most mean Dice that any class may lose.
        overwrite: Whether `out` may be replaced.
        **data_options: Fields of `DataSource`, such as `label_kind` or `classes`.

    Returns:
        The model that was written, with the scores and the speed of each candidate.

    Example:
        `unetkit.optimize("run", "data", "fast.safetensors").speed_up`
    """
    if not 0 <= tolerance < 1:
        finding = f"{option('tolerance')} is a loss of Dice, from 0 to below 1, but it is {tolerance}."
        raise UnetkitError(Finding("bad_option", finding, "The default is 0.002."))
    check_free(Path(out), overwrite)
    if not isinstance(model, Model):
        if Path(out).resolve() in (Path(model).resolve(), Path(model, MODEL_FILE).resolve()):
            finding = f"{out} is the original model, which would be lost."
            raise UnetkitError(
                Finding("would_overwrite", finding, f"Give {option('out')} another name.", [out])
            )
        model = load(model)
    if is_int8(model):
        finding = "This model is int8 already, and a second loss of Dice would add to the first."
        raise UnetkitError(Finding("int8_already", finding, "Give the original model."))
    source = as_source(data, **data_options)
    source = source.model_copy(update={"axes": source.axes or model.card.preprocessing.axes})
    dataset = load_dataset(source, model=evidence_of(model.card))
    raise_faults(dataset.faults)
    done = fastest_form(model, dataset, tolerance)
    done.model.save(out)
    return done
