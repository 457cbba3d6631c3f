"""Predict masks for many files."""

import os
from collections.abc import Sequence
from pathlib import Path

from unetkit.dataset.record.lookup import stored_record
from unetkit.inference.batch.request import BatchRequest
from unetkit.inference.batch.run import Predictions, predict_batch
from unetkit.inference.model import Model, Models, load_all
from unetkit.inference.options import PredictOptions, Threshold, channel_list, class_thresholds
from unetkit.io.options import ReadOptions
from unetkit.report.review import Review

PathLike = str | os.PathLike[str]


def predict(
    model: PathLike | Model,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    level: int | None = None,
    tta: bool = False,
    ensemble: Models = (),
    probabilities: bool = False,
    format: str | None = None,
    roi: PathLike | None = None,
    channels: str | Sequence[str] | None = None,
    threshold: Threshold = None,
    clean_up: bool = True,
    memory: str | int | None = None,
    device: str | None = None,
    axes: str | None = None,
    spacing: float | tuple[float, ...] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Predictions:
    """Write a mask for each input into the folder `out`, and skip the masks that are up to date.

    Args:
        model: A run folder, a model file, or a model from `unetkit.load`.
        inputs: Files, folders, DICOM series or manifests.
        out: The folder for the masks, `review.csv` and the review page.
        level: Run only this sub-network of a UNet++.
        tta: Average the predictions of the flipped images that the model was trained with.
        ensemble: Further models, whose probabilities are averaged with those of `model`.
        probabilities: Also write a probability map for each class.
        format: The format of the masks, such as "nifti". By default it suits each input.
        roi: A field-of-view mask, or a folder with one for each image. The rest is left empty.
        channels: The names of the input's channels that the model gets.
        threshold: The probability above which a voxel gets a class, such as 0.3 or {"tumour": 0.3}.
        clean_up: Whether the model's clean-up removes small and unsure parts of the mask.
        memory: The most memory that the process may take, such as "4G".
        device: The device that runs the network, such as "cpu" or "cuda".
        axes: The axis order of files that state none, such as "zyx".
        spacing: The voxel size in mm, as one value or as x, y and z, if the files state none or a wrong one.
        overwrite: Replace any file that is in the way, including masks that you have edited.
        workers: Start a local Dask cluster of so many processes.
        scheduler: The address of a running Dask cluster that you trust.

    Returns:
        The path of each mask, the cases that were skipped, the rows of the review table, and the notes.
        A bad case does not stop the others, and one `UnetkitError` names all bad cases at the end.

    >>> done = unetkit.predict("run/", "scans/", out="masks/")
    >>> done.masks["scan_1"]
    PosixPath('masks/scan_1.nii.gz')
    """
    models = load_all(model) + load_all(ensemble)
    card = models[0].card
    paths = [Path(each) for each in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    if len(paths) == 1 and (record := stored_record(paths[0])):
        spacing, axes = record.spacing if spacing is None else spacing, axes or record.axes
        channels = channels or record.channels_within_files(card.channel_names)
    options = PredictOptions(
        level=level,
        tta=tta,
        thresholds=class_thresholds(threshold, card.labels),
        clean_up=clean_up,
        channels=channel_list(channels),
        probabilities=probabilities,
        format=format,
        reading=ReadOptions(axes or card.preprocessing.axes, spacing),
        memory=memory,
        device=device,
    )
    request = BatchRequest(
        models, paths, Path(out), options, Path(roi) if roi else None, overwrite, workers, scheduler
    )
    return predict_batch(request, Review(request.out, overwrite))
