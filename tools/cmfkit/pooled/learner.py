"""One stage that learns from a pool of patches on the device."""

import logging
from collections import deque

import torch
from ignite.engine import State
from monai.bundle import ConfigParser

from cmfkit.pooled.painters import Painted
from cmfkit.pooled.variation import varied

logger = logging.getLogger("cmfkit")
_EPOCHS = 40  # the rate is constant within one
_MOST_SHOWN = 30  # times that a patch is shown, on average
_EAGER_STEPS = 3  # let cuDNN choose its kernels and the optimiser make its state, which a graph cannot do


class Learner:
    """Takes the network, loss, optimiser and schedule from a stage's `train.json`.

    These networks are so small that starting a kernel takes longer than running it. So on CUDA a whole step is one
    graph, captured again whenever the rate changes, and each learner has its own stream.
    """

    def __init__(self, config: ConfigParser, batch_size: int, pool_size: int, from_scratch: bool = False) -> None:
        self.stage, self.network, self.optimizer, chosen, self.inferer, self.source = map(
            config.get_parsed_content,
            ("stage_handler", "network", "optimizer", "chosen", "train#inferer", "train#dataset"),
        )
        for layer in self.network.modules():
            if from_scratch and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
        self.loss_function, self.batch_size, self.pool_size = chosen["loss"], batch_size, pool_size
        self.device = next(self.network.parameters()).device
        self.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self.optimizer.param_groups[0]["capturable"] = self.stream is not None
        self.stage.schedule.start(self.optimizer, None)
        self.arrived: deque[Painted] = deque()
        self.pool: dict[str, torch.Tensor] = {}
        self.filled, self.loss = torch.zeros((), device=self.device), torch.zeros((), device=self.device)
        self.painted = self.steps = self.epoch = self.captured_epoch = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        if self.stream:
            torch.cuda.synchronize(self.device)

    def step(self, share: float) -> bool:
        """Learn from one batch, `share` of the way through the run, unless the device is busy or the pool stale."""
        if self.stream and not self.stream.query():
            return False
        with torch.cuda.StreamContext(self.stream):
            self._take_arrived()
            if self.painted < self.batch_size or self.steps * self.batch_size > _MOST_SHOWN * self.painted:
                return False
            if (epoch := int(share * _EPOCHS) + 1) != self.epoch:
                self._begin_epoch(epoch)
            if self.stream and self.steps >= _EAGER_STEPS:
                self._captured().replay()
            else:
                self._learn()
        self.steps += 1
        return True

    def finish(self) -> None:
        if self.stream:
            self.stream.synchronize()
        self._report()
        self.stage.save()

    def _take_arrived(self) -> None:
        while self.arrived:
            painted = {key: torch.from_numpy(stack) for key, stack in self.arrived.popleft().items()}
            self.pool = self.pool or {
                key: stack.new_empty(self.pool_size, *stack.shape[1:], device=self.device)
                for key, stack in painted.items()
            }
            for number in range(len(painted["image"])):
                for key, stack in painted.items():
                    self.pool[key][self.painted % self.pool_size] = stack[number]
                self.painted += 1
            self.filled.fill_(min(self.painted, self.pool_size))

    def _begin_epoch(self, epoch: int) -> None:
        if self.epoch:
            self._report()
        self.epoch = epoch
        state = State(epoch=epoch, max_epochs=_EPOCHS, iteration=40 * epoch - 20, epoch_length=40)
        self.stage.schedule.before_step(state)
        self.stage.settle_norms(state)
        self.network.train()

    def _report(self) -> None:
        self.stage.require_finite(self.epoch)
        line = "%s: epoch %d of %d, loss %.4f, %d steps, %d patches painted"
        logger.info(line, self.stage.name, self.epoch, _EPOCHS, self.loss.item(), self.steps, self.painted)

    def _captured(self) -> torch.cuda.CUDAGraph:
        if self.graph is None or self.captured_epoch != self.epoch:
            graph = torch.cuda.CUDAGraph()  # `torch.cuda.graph` would stop every stream and empty the cache
            graph.capture_begin(self.graph.pool() if self.graph else None)
            self._learn()
            graph.capture_end()
            self.graph, self.captured_epoch = graph, self.epoch
        return self.graph

    def _learn(self) -> None:
        chosen = torch.randint(2**40, (self.batch_size,), device=self.device) % self.filled.long()
        batch = {key: stack[chosen] for key, stack in self.pool.items()}
        image, labels = varied(batch.pop("image").float(), batch.pop("label"))
        self.optimizer.zero_grad()
        loss = self.loss_function(self.inferer(image, self.network, **batch), labels)
        loss.backward()
        self.optimizer.step()
        self.loss.lerp_(loss.detach(), 0.02 if self.steps else 1.0)
