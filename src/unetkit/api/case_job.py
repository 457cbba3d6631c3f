"""What is done for each case of `predict`, on a thread or on a cluster's worker."""

import glob
import threading
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from unetkit import io
from unetkit.atomic import remove
from unetkit.dataset.discovery.for_prediction import Input
from unetkit.errors import UnetkitError
from unetkit.inference.batch.output_manifest import Origin, OutputManifest, file_digest, text_digest
from unetkit.inference.memory.outputs import RequestedOutputs
from unetkit.inference.model import Model
from unetkit.inference.pipeline import BlockCluster, Pipeline, ReviewInfo
from unetkit.io.names import ZARR
from unetkit.io.options import ReadOptions
from unetkit.io.reading import open_raster
from unetkit.report.overlay import Preview
from unetkit.report.review import Shortlist


@dataclass(frozen=True)
class PredictOptions:
    """Those that change what is written."""

    level: int | None
    tta: bool
    probabilities: bool
    format: str | None
    axes: str | None


@dataclass(frozen=True)
class CaseResult:
    row: dict[str, Any]
    was_current: bool = False
    preview: Preview | None = None


@dataclass
class BatchJob:
    models: Sequence[Model]
    options: PredictOptions
    memory: str | int | None
    device: str | None
    manifest: OutputManifest

    def __post_init__(self) -> None:
        # Ledgers hold this hash, so another wording would make every mask stale.
        self._recipe = text_digest(f"{' '.join(model.digest() for model in self.models)} _{self.options}")
        self._shortlist = Shortlist()
        self._opening = threading.Lock()

    def __reduce__(self) -> tuple[type["BatchJob"], tuple[Any, ...]]:
        return BatchJob, tuple(getattr(self, each.name) for each in fields(self))

    def pipeline(self, image: io.Image | None = None) -> Pipeline:
        first, *others = self.models
        with self._opening:
            return first.pipeline(
                self.options.level,
                self.options.tta,
                others,
                self.memory,
                self.device,
                image.array.nbytes if image else 0,
            )

    def attempt(
        self, case: Input, large: bool = False, cluster: BlockCluster | None = None
    ) -> CaseResult | None:
        """Without `large`, None for a case that is labelled in parts: those take their turns one by one."""
        try:
            outline = io.read_header_only(case.sources, ReadOptions(self.options.axes))
            paths = self._paths(case, outline)
            if paths[0].name.endswith(ZARR) and not large:
                return None
            files = files_of(case)
            origin = Origin(
                place=text_digest(str(files[0].resolve())), content=file_digest(files), recipe=self._recipe
            )
            if row := self.manifest.current(case.name, origin):
                return CaseResult(row, was_current=True)
            if large and outline.source and outline.source.is_tiled:
                return self._in_parts(case, origin, paths, cluster)
            suffixes = tuple(path.name[len(case.name) :] for path in paths)
            outputs = RequestedOutputs(
                self.options.probabilities, True, bool(case.roi), suffixes, self.manifest.folder
            )
            with self.pipeline(outline).admitted(outline, outputs):
                return self._whole(case, origin, paths, outputs)
        except UnetkitError:
            raise
        except Exception as error:  # one case must not cost the rest of a cohort
            raise UnetkitError(f"{files_of(case)[0]}: {type(error).__name__}: {error}") from error

    def _whole(self, case: Input, origin: Origin, paths: list[Path], outputs: RequestedOutputs) -> CaseResult:
        image, inside = io.read_channels(case.sources, ReadOptions(self.options.axes)), None
        if case.roi:
            from unetkit.labels.raw_mask import read_roi

            view = read_roi(case.roi, image, ReadOptions(self.options.axes))
            inside = view.expand(view.values == 1)
        self.manifest.check(case.name, origin, paths)
        result = self.pipeline().run(image, outputs, inside)
        self.manifest.claim(case.name, origin, paths)
        labels = result.card.labels
        names = None if labels.label_kind.has_objects else labels.class_names
        io.write_mask(paths[0], result.mask, names, labels.background)
        if result.probabilities:
            io.write_probabilities(paths[1], result.probabilities)
        assert result.findings is not None
        return self._settled(case, origin, paths, result.findings)

    def _in_parts(
        self, case: Input, origin: Origin, paths: list[Path], cluster: BlockCluster | None
    ) -> CaseResult:
        path = files_of(case)[0]
        if case.roi:
            raise UnetkitError(
                f"{path} is read in parts, which takes no --roi. Leave that out, or use --format tiff."
            )
        image, raster = open_raster(path, ReadOptions(self.options.axes))
        self.manifest.check(case.name, origin, paths)

        def make_room() -> None:
            """Only now, since an earlier mask may be corrected during the hours that this one takes."""
            self.manifest.claim(case.name, origin, paths)
            for earlier in paths:
                remove(earlier)

        findings = self.pipeline(image).write_large(image, raster, paths, cluster, make_room)
        return self._settled(case, origin, paths, findings)

    def _settled(self, case: Input, origin: Origin, paths: list[Path], findings: ReviewInfo) -> CaseResult:
        warnings = "; ".join(findings.warnings)
        row = {
            "case": case.name,
            "uncertainty": findings.uncertainty,
            "warnings": warnings,
            "mask": paths[0].name,
        }
        preview = self._shortlist.preview(case.name, findings)
        self.manifest.settle(case.name, origin, paths, row)
        return CaseResult(row, preview=preview)

    def _paths(self, case: Input, image: io.Image) -> list[Path]:
        """Of the mask and of any probabilities."""
        labels, chosen = self.models[0].card.labels, self.options.format
        suffix = io.mask_suffix(image, chosen)
        if suffix == ".png" and labels.label_kind.has_planes and len(labels.names) > 1 and not chosen:
            suffix = ".tif"
        paths = [self.manifest.folder / f"{case.name}{suffix}"]
        if self.options.probabilities:
            suffix = ZARR if suffix == ZARR else io.probabilities_suffix(image)
            paths.append(self.manifest.folder / "probabilities" / f"{case.name}{suffix}")
        return paths


def files_of(case: Input) -> list[Path]:
    sources = [*case.sources, *([case.roi] if case.roi else [])]
    files = [file for source in sources for file in ([source] if isinstance(source, Path) else source.files)]
    # These headers keep their voxels in a file beside them.
    headers = [file for file in files if file.suffix.lower() in (".mhd", ".nhdr", ".hdr")]
    return files + [
        other for file in headers for other in sorted(file.parent.glob(f"{glob.escape(file.stem)}.*"))
    ]
