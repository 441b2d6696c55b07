"""How the learning rate changes during a stage."""

from typing import Any

from ignite.engine import State
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau


class Constant:
    def start(self, optimizer: Optimizer, saved: dict[str, Any] | None) -> None:
        """Called before the optimizer's own checkpoint is loaded, with what `state_dict` gave then."""

    def before_step(self, state: State) -> None: ...

    def settles(self, state: State) -> bool:
        """Whether batch norm keeps its running statistics in this epoch."""
        return False

    def after_validation(self, loss: float) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        return {}


class WarmupAndFall(Constant):
    """A short warm-up, a plateau, and a straight fall to zero over the second half.

    A few patches' statistics are far from the running ones, so from the share `settled_from` on it learns with those.
    """

    def __init__(self, settled_from: float = 0.6) -> None:
        self.settled_from = settled_from

    def settles(self, state: State) -> bool:
        return state.epoch - 1 >= self.settled_from * (state.max_epochs or 1)

    def start(self, optimizer: Optimizer, saved: dict[str, Any] | None) -> None:
        self.optimizer, self.peak_rate = optimizer, optimizer.param_groups[0]["lr"]

    def before_step(self, state: State) -> None:
        left = 1 - (state.iteration - 1) / ((state.max_epochs or 1) * (state.epoch_length or 1))
        for group in self.optimizer.param_groups:
            group["lr"] = self.peak_rate * min(state.iteration / 40, 1.0, 2 * left)


class OnPlateau(Constant):
    """Multiplies the rate by `factor` once `patience` validations have brought no lower loss."""

    def __init__(self, factor: float, patience: int) -> None:
        self.factor, self.patience = factor, patience

    def start(self, optimizer: Optimizer, saved: dict[str, Any] | None) -> None:
        self.scheduler = ReduceLROnPlateau(optimizer, factor=self.factor, patience=self.patience)
        if saved:
            self.scheduler.load_state_dict(saved)

    def after_validation(self, loss: float) -> None:
        self.scheduler.step(loss)

    def state_dict(self) -> dict[str, Any]:
        return self.scheduler.state_dict()
