"""The file from which a stage resumes exactly."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from monai.engines import SupervisedTrainer
from torch import nn

from cmf_common.errors import InputError
from cmf_common.files import replacing
from cmf_common.training.schedules import Constant
from cmf_common.weights import load_state, read_weights

logger = logging.getLogger("cmfkit")


@dataclass
class Checkpoint:
    """`run` holds what must be the same for a rerun to be the same run."""

    path: Path
    run: dict[str, Any]
    network: nn.Module
    trainer: SupervisedTrainer
    schedule: Constant

    def resume(self) -> None:
        saved = read_weights(self.path) if self.path.exists() else {}
        self.schedule.start(self.trainer.optimizer, saved.get("schedule"))
        if not saved:
            return
        if changed := [key for key, value in saved.get("run", {}).items() if self.run.get(key) != value]:
            raise InputError(f"{self.path}: is of a run with other {', '.join(changed)}; choose a new output folder")
        load_state(self.network, saved["network"], self.path)
        self.trainer.optimizer.load_state_dict(saved["optimizer"])
        if self.trainer.scaler and saved.get("scaler"):
            self.trainer.scaler.load_state_dict(saved["scaler"])
        self.trainer.state.epoch, self.trainer.state.iteration = saved["epoch"], saved["iteration"]
        logger.info("%s: resuming after epoch %d", self.path, saved["epoch"])

    def save(self) -> None:
        trainer = self.trainer
        parts = {
            "network": self.network,
            "optimizer": trainer.optimizer,
            "schedule": self.schedule,
            "scaler": trainer.scaler,
        }
        saved = {name: part.state_dict() for name, part in parts.items() if part is not None}  # type: ignore[attr-defined]
        with replacing(self.path) as draft:
            torch.save(
                saved | {"run": self.run, "epoch": trainer.state.epoch, "iteration": trainer.state.iteration}, draft
            )
