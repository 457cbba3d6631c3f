"""What is done for each case of `unetkit.predict`, on a thread or on a cluster's worker."""

import glob
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unetkit import io, notes
from unetkit.atomic import remove
from unetkit.dataset.discovery.for_prediction import Input
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.batch.in_parts import write_in_parts
from unetkit.inference.batch.output_manifest import (
    ManifestEntry,
    Origin,
    OutputManifest,
    file_digest,
    text_digest,
)
from unetkit.inference.batch.slides import at_full_resolution, at_model_level
from unetkit.inference.batch.time_series import write_time_series
from unetkit.inference.case_frames import CaseFrames, frames_of
from unetkit.inference.case_image import CaseImage
from unetkit.inference.channels import in_order, raster_in_order, reference
from unetkit.inference.memory.files import RequestedOutputs
from unetkit.inference.model import Model
from unetkit.inference.options import PredictOptions
from unetkit.inference.pipeline import Pipeline, Segmentation
from unetkit.inference.review_info import ReviewInfo
from unetkit.io import limits
from unetkit.io.frames.writing import frames_suffix
from unetkit.io.names import ZARR
from unetkit.io.reading import open_raster
from unetkit.io.writing import mask_paths, outline_writer, write_mask_files

if TYPE_CHECKING:
    from unetkit.inference.batch.cluster import Cluster


@dataclass(frozen=True)
class BatchCase:
    """A case whose header has been read, so that it is known where its outputs go."""

    name: str
    image: CaseImage
    files: list[Path]
    """Every file that it is read from. The first one names it in messages."""
    paths: list[Path]
    """The paths of the mask and of any probabilities."""
    is_read_in_parts: bool
    frames: CaseFrames | None = None
    """The frames of a time series. `image` is then the first of them."""
    finest: CaseImage | None = None
    """The full resolution of a slide, if `image` is a coarser level and the mask is enlarged to this one."""


@dataclass(frozen=True)
class CaseResult:
    entry: ManifestEntry
    was_current: bool = False
    preview: Any = None
    """What the job's `draw_preview` gave."""
    told: Sequence[Finding] = ()
    """The notes that were told on a cluster's worker, where the user cannot see them."""


@dataclass
class BatchJob:
    """The models and options of one call of `predict`. A worker gets a copy, and opens the models once."""

    models: Sequence[Model]
    options: PredictOptions
    manifest: OutputManifest
    draw_preview: Callable[[str, ReviewInfo], Any]

    def __post_init__(self) -> None:
        self._opening = threading.Lock()
        self._file_digest = lru_cache(maxsize=16)(file_digest)  # The positions of a file are many cases.

    def __reduce__(self) -> tuple[type["BatchJob"], tuple[Any, ...]]:
        return BatchJob, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def recipe(self) -> str:
        """A hash of the models and options. Output folders store it, so its form must never change."""
        return text_digest(" ".join([*(model.digest() for model in self.models), self.options.fingerprint()]))

    def pipeline(self, image_bytes: int = 0) -> Pipeline:
        with self._opening:
            return self.models[0].pipeline(self.options, self.models[1:], image_bytes)

    def prepare(self, found: Input) -> BatchCase:
        """Read the header of a case, and choose the paths of its outputs."""
        image, files = CaseImage.of(found, self.options.reading), files_of(found)
        with _as_fault_of(files[0]):
            card = reference([model.card for model in self.models])
            if frames := frames_of(image, card, bool(self.options.channels) and len(found.sources) == 1):
                paths = self._paths_of_frames(found.name, frames[0].header)
                return BatchCase(found.name, frames[0], files, paths, False, frames)
            paths, source = self._paths(found.name, image.header), image.header.source
        is_slide = source is not None and source.mask_suffix == ZARR and image.header.spatial_dims == 2
        is_written_in_parts = paths[0].name.endswith(ZARR) or bool(is_slide and outline_writer(paths[0]))
        in_parts = is_written_in_parts and source is not None and source.is_tiled
        case = BatchCase(found.name, image, files, paths, in_parts)
        return self._at_model_level(case) if source and source.is_pyramid else case

    def _at_model_level(self, case: BatchCase) -> BatchCase:
        """A raster mask keeps the slide's full size, unless the slide is too large for that."""
        with _as_fault_of(case.files[0]):
            coarse = at_model_level(case.image, [model.card for model in self.models])
            if not (coarse.header.source and coarse.header.source.downsampling):
                return case
        is_huge = math.prod(case.image.header.spatial_shape) > limits.MOST_WHOLE_VOXELS
        if is_huge or outline_writer(case.paths[0]):
            return replace(case, image=coarse)
        if case.is_read_in_parts or self.options.probabilities or self.options.memory:
            return case
        return replace(case, image=coarse, finest=case.image)

    def predict(self, case: BatchCase, cluster: "Cluster | None" = None) -> CaseResult:
        """Write the outputs of a case, unless they are up to date. A `cluster` gets any blocks."""
        with _as_fault_of(case.files[0]):
            origin = Origin(
                text_digest(str(case.files[0].resolve())), self._file_digest(tuple(case.files)), self.recipe
            )
            if entry := self.manifest.current(case.name, origin):
                return CaseResult(entry, was_current=True)
            self.manifest.check(case.name, origin, case.paths)
            if case.frames:
                begin = partial(self.manifest.begin, case.name, origin, case.paths)
                pipeline = self.pipeline(case.image.header.array.nbytes)
                review, case_notes = write_time_series(pipeline, case.frames, case.paths, begin)
                return self._finish(case.name, origin, case.paths, review, case_notes)
            if case.is_read_in_parts:
                return self._predict_in_parts(case, origin, cluster)
            return self._predict_whole(case, origin)

    def predict_on_worker(self, case: BatchCase) -> CaseResult:
        """Work as `predict` does, and send the notes that are told meanwhile back with the result."""
        with notes.collected() as told:
            result = self.predict(case)
        return replace(result, told=list(told))

    def _predict_whole(self, case: BatchCase, origin: Origin) -> CaseResult:
        header, chosen = case.image.header, self.options.format
        suffixes = (self._mask_suffix(header), io.probabilities_suffix(header, chosen))[
            : 1 + self.options.probabilities
        ]
        outputs = RequestedOutputs(self.options.probabilities, True, suffixes, self.manifest.folder)
        with self.pipeline(case.image.header.array.nbytes).predicting(case.image, outputs) as found:
            paths = self._write(case, origin, found)
            assert found.review is not None
            result = self._finish(case.name, origin, paths, found.review, found.notes)
            del found  # before another case is given its memory
        return result

    def _write(self, case: BatchCase, origin: Origin, found: Segmentation) -> list[Path]:
        """Write the mask and any probabilities, and return their paths."""
        objects = 0 if (numbers := found.annotation.instances) is None else int(numbers.max())
        # The default format for very many objects is another one, which is known only now.
        paths = self._paths(case.name, case.image.header, objects)
        mask = at_full_resolution(found.mask, case.finest.header) if case.finest else found.mask
        self.manifest.begin(case.name, origin, paths)
        object_name = found.scheme.names[0] if found.scheme.label_kind.stores_object_numbers else None
        write_mask_files(paths[:-1] if found.probabilities else paths, mask, object_name)
        if found.probabilities:
            io.write_probabilities(paths[-1], found.probabilities)
        return paths

    def _predict_in_parts(self, case: BatchCase, origin: Origin, cluster: "Cluster | None") -> CaseResult:
        path = case.files[0]
        if case.image.roi is not None:
            raise UnetkitError(
                Finding(
                    "roi_of_large_image",
                    f"{path} is read in parts, and a field of view cannot be applied to such an image.",
                    f"Leave out {option('roi')}, or give {option('format', 'tiff')} to read the image whole.",
                    [path],
                )
            )

        def make_room() -> None:
            # The check is repeated, because an earlier mask may be corrected while this one is made.
            self.manifest.begin(case.name, origin, case.paths)
            for earlier in case.paths:
                remove(earlier)

        header, raster = open_raster(path, case.image.reading)
        pipeline = self.pipeline(header.array.nbytes)
        order = pipeline.channel_order(case.image, header)
        header, raster = in_order(header, order), raster_in_order(raster, order)
        review, case_notes = write_in_parts(pipeline, header, raster, case.paths, cluster, make_room)
        return self._finish(case.name, origin, case.paths, review, case_notes)

    def _finish(
        self, name: str, origin: Origin, paths: list[Path], review: ReviewInfo, case_notes: list[Finding]
    ) -> CaseResult:
        row = {
            "case": name,
            "uncertainty": review.uncertainty,
            "warnings": "; ".join(note.finding.removesuffix(".") for note in case_notes),
            "mask": paths[0].name,
        }
        preview = self.draw_preview(name, review)
        return CaseResult(self.manifest.finish(name, origin, paths, row, case_notes), preview=preview)

    def _paths(self, name: str, image: io.Image, objects: int = 0) -> list[Path]:
        """Return the paths of the mask and of any probabilities."""
        folder, names = self.manifest.folder, self.models[0].card.labels.names
        paths = mask_paths(folder / f"{name}{self._mask_suffix(image, objects)}", names)
        if self.options.probabilities:
            paths.append(
                folder / "probabilities" / f"{name}{io.probabilities_suffix(image, self.options.format)}"
            )
        return paths

    def _mask_suffix(self, image: io.Image, objects: int = 0) -> str:
        scheme, chosen = self.models[0].card.labels, self.options.format
        planes = scheme.label_kind.plane_count(len(scheme.names))
        has_values = scheme.label_kind.stores_class_values and not scheme.colours
        largest = max(scheme.background or 0, *scheme.file_values) if has_values else 0
        return io.mask_suffix(
            image,
            chosen,
            planes=planes,
            largest_value=largest,
            objects=objects,
            has_types=scheme.label_kind.has_types,
        )

    def _paths_of_frames(self, name: str, frame: io.Image) -> list[Path]:
        """Return the paths of the masks and of any probabilities of a time series."""
        folder, suffix = self.manifest.folder, frames_suffix(frame, self.options.format)
        paths = [folder / f"{name}{suffix}", folder / "probabilities" / f"{name}{suffix}"]
        return paths[: 1 + self.options.probabilities]


def files_of(case: Input) -> list[Path]:
    """Return every file that a case is read from."""
    sources = [*case.sources, *([case.roi] if case.roi else [])]
    files = [file for source in sources for file in ([source] if isinstance(source, Path) else source.files)]
    # These headers keep their voxels in a file beside them.
    headers = [file for file in files if file.suffix.lower() in (".mhd", ".nhdr", ".hdr")]
    return files + [
        other for file in headers for other in sorted(file.parent.glob(f"{glob.escape(file.stem)}.*"))
    ]


@contextmanager
def _as_fault_of(path: Path) -> Iterator[None]:
    """Turn any error into a fault of one case, so that it does not stop the other cases."""
    try:
        yield
    except UnetkitError:
        raise
    except Exception as error:
        finding, remedy = (
            f"{path}: {type(error).__name__}: {error}",
            "Run the command again, or leave it out.",
        )
        raise UnetkitError(Finding("case_failed", finding, remedy, [path])) from error
