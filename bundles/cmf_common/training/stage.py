"""One stage of a bundle's training: where its weights start, its schedule, its checkpoints and its result."""

from __future__ import annotations

import logging
from pathlib import Path

import torch
from ignite.engine import Events
from ignite.metrics import RunningAverage
from monai.engines import SupervisedTrainer
from torch import nn

from cmf_common.errors import InputError
from cmf_common.files import replacing
from cmf_common.weights import load_weights, read_weights, save_weights

logger = logging.getLogger("cmfkit")


class Stage:
    """Trains the part `name` of a bundle's network (all of it, if it has no parts), as a handler of the trainer.

    `output_dir/<name>/` holds `checkpoint.pt`, from which a rerun resumes, and at the end `weights.pt`.
    `output_dir/model.pt` is written once every part has trained weights, from there or from `initial_weights`.
    Without `initial_weights` a part starts from the like-shaped layers of `transfer_from`, a stage or a weights file.
    """

    def __init__(
        self,
        network: nn.Module,
        name: str,
        output_dir: str | None,
        initial_weights: str | None,
        transfer_from: dict[str, str] | None = None,
    ) -> None:
        if not output_dir:
            raise InputError("no output folder: give --output_dir")
        self.network, self.name, self.output_dir = network, name, Path(str(output_dir))
        self.parts = dict(network.items()) if isinstance(network, nn.ModuleDict) else {name: network}
        self.part, self.pretrained = self.parts[name], bool(initial_weights)
        if initial_weights:
            if Path(initial_weights).resolve() == (self.output_dir / "model.pt").resolve():
                raise InputError(f"{initial_weights}: training would overwrite it; give another --output_dir")
            load_weights(network, initial_weights)
        elif source := (transfer_from or {}).get(name):
            self._transfer(self._weights_path(source) if source in self.parts else Path(source))
        self.part.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def attach(self, trainer: SupervisedTrainer) -> None:
        self.trainer = trainer
        RunningAverage(output_transform=lambda output: output["loss"].item()).attach(trainer, "loss")
        trainer.add_event_handler(Events.STARTED, self._resume)
        trainer.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        trainer.add_event_handler(Events.ITERATION_STARTED, self._set_rate)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save_checkpoint)
        trainer.add_event_handler(Events.COMPLETED, self._save_result)

    def _weights_path(self, name: str) -> Path:
        return self.output_dir / name / "weights.pt"

    def _transfer(self, path: Path) -> None:
        """Copy the layers that both networks have; new input channels start at zero."""
        source = read_weights(path)
        for key, value in self.part.state_dict().items():
            if key in source and source[key].shape == value.shape:
                value.copy_(source[key])
            elif key in source and key.startswith("trunk.down.0.0.0"):
                value.zero_()[:, : source[key].shape[1]] = source[key]

    def _resume(self) -> None:
        torch.set_flush_denormal(True)  # tiny probabilities would otherwise slow the loss several times
        self.peak_rate = self.trainer.optimizer.param_groups[0]["lr"]
        path = self.output_dir / self.name / "checkpoint.pt"
        if path.exists():
            saved = read_weights(path)
            self.part.load_state_dict(saved["network"])
            self.trainer.optimizer.load_state_dict(saved["optimizer"])
            self.trainer.state.epoch, self.trainer.state.iteration = saved["epoch"], saved["iteration"]
            logger.info("%s: resuming after epoch %d", path, saved["epoch"])

    def _start_epoch(self) -> None:
        self.trainer.data_loader.dataset.start_epoch(self.trainer.state.epoch)  # type: ignore[union-attr]

    def _set_rate(self) -> None:
        """A short warm-up, a plateau, and a straight fall to zero over the second half."""
        state = self.trainer.state
        left = 1 - (state.iteration - 1) / ((state.max_epochs or 1) * (state.epoch_length or 1))
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = self.peak_rate * min(state.iteration / 40, 1.0, 2 * left)

    def _save_checkpoint(self) -> None:
        state = self.trainer.state
        saved = {"network": self.part.state_dict(), "optimizer": self.trainer.optimizer.state_dict()}
        with replacing(self.output_dir / self.name / "checkpoint.pt") as path:
            torch.save(saved | {"epoch": state.epoch, "iteration": state.iteration}, path)
        logger.info("%s: epoch %d of %d, loss %.4f", self.name, state.epoch, state.max_epochs, state.metrics["loss"])

    def _save_result(self) -> None:
        save_weights(self.part, self._weights_path(self.name))
        trained = [name for name in self.parts if self._weights_path(name).exists()]
        if self.pretrained or len(trained) == len(self.parts):
            for name in trained:
                load_weights(self.parts[name], self._weights_path(name))
            save_weights(self.network, self.output_dir / "model.pt")
