"""The masks that `evaluate` predicts itself when it is given a model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unetkit.dataset.cases import FoundCases
from unetkit.dataset.in_memory import Cases, holds_arrays
from unetkit.dataset.record.lookup import stored_record
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.findings import Finding

if TYPE_CHECKING:
    from unetkit.inference.model import Model


class _NoReview:
    """The masks are scored and thrown away, so they need no review page."""

    def draw(self, name: str, info: Any) -> None:
        return None

    def add(self, name: str, uncertainty: float, picture: Any) -> None:
        return None

    def write(self, rows: Sequence[dict[str, Any]]) -> None:
        return None


def as_model(given: "Cases | Model") -> "Model | None":
    """Return the model that an argument stands for, or None if it stands for masks."""
    if not isinstance(given, str | os.PathLike):
        return given if hasattr(given, "card") else None
    if Path(given).suffix != ".safetensors" and not Path(given, "model.safetensors").is_file():
        return None
    from unetkit.inference.model import load

    return load(Path(given))


def source_for_model(truth: Cases, images: Cases, options: dict[str, Any]) -> DataSource:
    """Return the data that a model is scored on, with the spacing of its record unless `options` has one."""
    if holds_arrays(truth, images):
        finding = "A model is scored on files, but arrays were given."
        remedy = "Give its masks in place of it, as in `[model.predict(image) for image in images]`."
        raise UnetkitError(Finding("bad_arrays", finding, remedy))
    files = {"images": str(images), "labels": str(truth)} if images else {"path": Path(truth)}
    if not images and options["spacing"] is None and (record := stored_record(Path(truth))):
        options = options | {"spacing": record.spacing}
    return DataSource.model_validate(files | options)


def cases_for(models: Sequence["Model"], source: DataSource) -> FoundCases:
    """Return the data set with labels only for the cases on which all of these models can be scored."""
    from unetkit.dataset.splitting.unseen_cases import unseen_cases

    card = models[0].card
    source = source.model_copy(update={"axes": source.axes or card.preprocessing.axes})
    learned = {digest for model in models for digest in model.card.learned_from}
    return unseen_cases(source, learned, card.channel_names, card.preprocessing.channels)


def predict_into(
    folder: Path, model: "Model", cases: FoundCases, source: DataSource, roi: Path | None, **options: Any
) -> Path:
    """Predict the labelled cases as `predict` would, and return the folder. `options` are its options."""
    from unetkit.inference.batch.request import BatchRequest
    from unetkit.inference.batch.run import predict_batch
    from unetkit.inference.options import PredictOptions
    from unetkit.io.options import ReadOptions

    reading = ReadOptions(source.axes or model.card.preprocessing.axes, source.spacing)
    settings = PredictOptions(channels=source.channels, reading=reading, **options)
    request = BatchRequest([model], [replace(cases, cases=cases.labelled())], folder, settings, roi)
    predict_batch(request, _NoReview())
    return folder
