"""One call of `unetkit.predict`, checked before anything is read or written."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unetkit import notes
from unetkit.config.plan import check_level
from unetkit.dataset.cases import FoundCases
from unetkit.dataset.discovery.for_prediction import Input, find_inputs
from unetkit.dataset.record.lookup import cases_or_path
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.batch.job import files_of
from unetkit.inference.channels import reference
from unetkit.inference.ensemble import check_agreement
from unetkit.inference.memory.sizes import parse_bytes
from unetkit.inference.model import Model
from unetkit.inference.options import PredictOptions
from unetkit.inference.review_info import model_notes
from unetkit.io.writing import check_format


@dataclass(frozen=True)
class BatchRequest:
    """Which models predict which files, with which options, into which folder, and on which machines."""

    models: Sequence[Model]
    paths: Sequence[Path | FoundCases]
    out: Path
    options: PredictOptions
    roi: Path | None = None
    overwrite: bool = False
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        check_format(self.options.format)
        check_agreement([model.card for model in self.models])
        if self.options.level is not None:
            for model in self.models:
                check_level(model.card.network, self.options.level)
        if self.options.memory is not None:
            parse_bytes(self.options.memory)
        if self.workers is not None and (self.scheduler or self.workers < 1):
            raise UnetkitError(
                f"Give either {option('workers')}, 1 or more, to start a local cluster, or "
                f"{option('scheduler')} to use a running one."
            )
        if self.out.exists() and not self.out.is_dir():
            raise _bad_folder(self.out, "is a file")

    @property
    def uses_cluster(self) -> bool:
        return bool(self.workers or self.scheduler)

    def for_workers(self, path: Path) -> Path:
        """Return a path that workers can open too. Their current folder may be another one."""
        return path.absolute() if self.uses_cluster else path

    def find_inputs(self) -> list[Input]:
        """Return the cases that the paths hold, with their channel files in the models' order."""
        cards = [model.card for model in self.models]
        card = reference(cards)
        inputs = find_inputs(
            [cases_or_path(self.for_workers(p))[0] if isinstance(p, Path) else p for p in self.paths],
            card.files_per_case,
            self.options.reading,
            self.for_workers(self.roi) if self.roi else any(each.field_of_view for each in cards),
            channel_names=card.channel_names,
            channels=self.options.channels,
        )
        self._check_apart([files_of(each)[0] for each in inputs])
        for note in model_notes(cards, has_field_of_view=all(each.roi for each in inputs)):
            notes.tell(note)
        return inputs

    def _check_apart(self, images: Sequence[Path]) -> None:
        """Refuse an output folder in which the masks would replace or change the images."""
        out = self.out.resolve()
        if out in {folder.resolve() for folder in {image.parent for image in images}}:
            raise _bad_folder(self.out, "holds the images, and their masks would replace them")
        for image in filter(Path.is_dir, images):
            if out.is_relative_to(image.resolve()):
                raise _bad_folder(self.out, f"lies inside the image {image}, which would change")


def _bad_folder(folder: Path, reason: str) -> UnetkitError:
    remedy = f"Give {option('out')} another folder."
    return UnetkitError(Finding("bad_output_folder", f"{folder} {reason}.", remedy, [folder]))
