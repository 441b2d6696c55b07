"""One stage of a bundle's training, as a handler of MONAI's trainer."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events, State
from ignite.handlers import Timer
from ignite.metrics import Average
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from torch import nn

from cmf_common import ranks
from cmf_common.blocks import ConvBlock
from cmf_common.errors import InputError
from cmf_common.notes import Notes
from cmf_common.results import sha256
from cmf_common.training.checkpoints import Checkpoint
from cmf_common.training.engine import needs_loss_scaling
from cmf_common.training.schedules import Constant
from cmf_common.training.starting import load_initial, transfer
from cmf_common.training.submitted import offer
from cmf_common.weights import load_weights, save_weights

logger = logging.getLogger("cmfkit")


def settings_of(stage: str, stages: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if stage not in stages:
        raise InputError(f"stage is {stage!r}; this bundle has the stages {', '.join(stages)}")
    return stages[stage]


@dataclass
class Stage:
    """Trains the part `trains` or else `name` of a bundle's network, or all of it if it has no parts.

    `output_dir/<name>/` gets `checkpoint.pt`, TensorBoard's curves, and at the end `weights.pt`. If `final`,
    `output_dir/model.pt` follows once every part has trained weights, from there or from `initial_weights`.
    The part starts from the stage that it `continues`, or else from `initial_weights`, or else from the like-shaped
    layers of its entry in `transfer_from`, a stage or a file.

    A part that `refines` another is optional. `model.pt` lacks it if it is untrained, or if only that other was trained
    here: it would pull the results back toward its own labels. If `initial_weights` lack it, it starts from the
    `shipped` weights, or without those as a copy of that other.
    """

    network: nn.Module
    name: str
    output_dir: str | None
    initial_weights: str | None
    schedule: Constant
    notes: Notes = field(default_factory=Notes)
    transfer_from: dict[str, str] = field(default_factory=dict)
    refines: dict[str, str] = field(default_factory=dict)
    shipped: str | None = None
    trains: str | None = None
    continues: str | None = None
    final: bool = True

    def __post_init__(self) -> None:
        if not self.output_dir:
            raise InputError("no output folder: give --output_dir")
        self.folder = Path(str(self.output_dir))
        self.result = self.folder / "model.pt"
        own = (
            any(self.folder.glob("*/checkpoint.pt"))
            and self.result.resolve() != Path(self.initial_weights or "").resolve()
        )
        if self.result.exists() and not own:
            raise InputError(f"{self.result}: training would overwrite it; give another output folder")
        name = self.trains or self.name
        self.parts = dict(self.network.items()) if isinstance(self.network, nn.ModuleDict) else {name: self.network}
        if name not in self.parts:
            raise InputError(f"the data has no {self.name} landmarks to train on")
        self.part, self.untrained = self.parts[name], set(self.parts)
        self.refines = {name: other for name, other in self.refines.items() if name in self.parts}
        self.start = self._load_start()
        self.part.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def attach(self, trainer: SupervisedTrainer) -> None:
        self.trainer = trainer
        self.patches: Any = trainer.data_loader.dataset  # type: ignore[union-attr]
        Average(lambda output: output["loss"].item()).attach(trainer, "loss")
        self.waiting = Timer().attach(
            trainer, Events.EPOCH_STARTED, Events.GET_BATCH_COMPLETED, Events.GET_BATCH_STARTED
        )
        trainer.add_event_handler(Events.STARTED, self._begin)
        trainer.add_event_handler(Events.EPOCH_STARTED, self._begin_epoch)
        trainer.add_event_handler(Events.ITERATION_STARTED, lambda: self.schedule.before_step(trainer.state))
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        trainer.add_event_handler(Events.COMPLETED, self._end)

    def watch(self, validator: SupervisedEvaluator) -> SupervisedEvaluator:
        """Hand each validation's loss to the schedule and the curves."""
        validator.add_event_handler(
            Events.COMPLETED, lambda: self._validated(validator.state.metrics["validation_loss"])
        )
        return validator

    def _weights_path(self, name: str) -> Path:
        return self.folder / name / "weights.pt"

    def _load_start(self) -> Path | None:
        if self.continues:
            load_weights(self.part, path := self._weights_path(self.continues))
        elif self.initial_weights:
            path = Path(self.initial_weights)
            self.untrained = load_initial(self.network, path, self.notes, self.refines, self.shipped)
        elif source := self.transfer_from.get(self.name):
            transfer(self.part, path := self._weights_path(source) if source in self.parts else Path(source))
        else:
            return None
        return path

    def _begin(self) -> None:
        from torch.utils.tensorboard import SummaryWriter

        torch.set_flush_denormal(True)  # tiny probabilities would otherwise slow the loss several times
        self.cores = torch.get_num_threads()
        torch.set_num_threads(max(1, self.cores - self.patches.threads))  # the rest draw patches
        if needs_loss_scaling(self.trainer.state.device):
            self.trainer.amp, self.trainer.scaler = True, torch.GradScaler()  # type: ignore[assignment]
        run = {
            "data": getattr(self.patches.data, "identity", "simulated"),
            "fold": getattr(self.patches.data, "fold", False),
            "seed": self.patches.seed,
            "settings": repr([self.notes.overlays, self.notes.settings, self.notes.landmarks.names()]),
            "starting weights": self.start and sha256(self.start),
        }
        self.checkpoint = Checkpoint(
            self.folder / self.name / "checkpoint.pt", run, self.part, self.trainer, self.schedule
        )
        self.checkpoint.resume()
        if any((self.folder / self.name).glob("events.*")):
            time.sleep(1)  # TensorBoard orders its files by the whole second in their names
        first_epoch = self.trainer.state.epoch + 1
        self.curves = None if ranks.rank() else SummaryWriter(self.folder / self.name, purge_step=first_epoch)

    def _begin_epoch(self) -> None:
        self.patches.start_epoch(self.trainer.state.epoch, ranks.rank())
        self.settle_norms(self.trainer.state)
        torch.manual_seed(int(self.patches.rng.spawn(1)[0].integers(2**31)))

    def settle_norms(self, state: State) -> None:
        for block in self.part.modules():
            if isinstance(block, ConvBlock):
                block.settled = self.schedule.settles(state)

    def _validated(self, loss: float) -> None:
        self.schedule.after_validation(loss)
        if self.curves:
            self.curves.add_scalar("loss/validation", loss, self.trainer.state.epoch)
            logger.info("%s: validation_loss %.4f", self.name, loss)

    def require_finite(self, epoch: int) -> None:
        if not torch.stack([value.isfinite().all() for value in self.part.state_dict().values()]).all():
            raise InputError(f"{self.name}: the weights became infinite in epoch {epoch}; lower the learning rate")

    def _end_epoch(self) -> None:
        state, loss = self.trainer.state, self.trainer.state.metrics["loss"]
        self.require_finite(state.epoch)
        if self.curves:
            self.curves.add_scalar("loss/training", loss, state.epoch)
            self.curves.add_scalar("learning_rate", self.trainer.optimizer.param_groups[0]["lr"], state.epoch)
            waited = self.waiting.value() / (state.times["EPOCH_COMPLETED"] or 1)
            self.curves.add_scalar("share_waiting_for_data", waited, state.epoch)
            self.curves.flush()
            self.checkpoint.save()
            logger.info(
                "%s: epoch %d of %d, loss %.4f, %.0f%% waiting for data",
                self.name,
                state.epoch,
                state.max_epochs,
                loss,
                100 * waited,
            )

    def _end(self) -> None:
        torch.set_num_threads(self.cores)
        self.patches.forget_before(self.trainer.state.epoch + 2)
        if self.curves:
            self.curves.close()
            self.save()
        ranks.wait_for_all()

    def save(self) -> None:
        save_weights(self.part, self._weights_path(self.name))
        if self.final:
            self._save_whole({name for name in self.parts if self._weights_path(name).exists()})

    def _save_whole(self, trained: set[str]) -> None:
        left_out = {
            name for name, other in self.refines.items() if other in trained or name in self.untrained
        } - trained
        if self.untrained <= trained | left_out:
            for name in trained:
                load_weights(self.parts[name], self._weights_path(name))
            kept = {name: part for name, part in self.parts.items() if name not in left_out}
            save_weights(type(self.network)(kept) if left_out else self.network, self.result, self.notes)
            offer(self.result)
