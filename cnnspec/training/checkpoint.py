"""What an interrupted run needs to go on: a .safetensors file of tensors, with a record of the run as JSON."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from cnnspec.data.checkpoint import weights_file
from cnnspec.data.safetensors_header import read_header
from cnnspec.diagnostics import CallError
from cnnspec.training.settings import Settings

RECORD = "cnnspec_training"
"""The metadata key of a `Record`, in a checkpoint and in the finished weights."""


class Epoch(NamedTuple):
    loss: float
    accuracy: float
    held_out_loss: float | None = None
    held_out_accuracy: float | None = None


class Record(BaseModel):
    settings: Settings
    sources: dict[str, str]
    """A hash of each thing that the run started from, by what messages call it."""
    history: list[Epoch]

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.settings.epochs


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.stem}.checkpoint.safetensors")


def read_record(path: Path) -> Record | None:
    """None if `train` did not write this file."""
    text = read_header(weights_file(path)).metadata.get(RECORD)
    try:
        return None if text is None else Record.model_validate_json(text)
    except ValidationError as error:
        raise CallError(f"cannot resume from {path}: its record of the run is damaged") from error
