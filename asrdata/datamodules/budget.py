"""`batching.max_batch_seconds=auto`: training steps on the worst batches, which leave no trace in the run."""

import gc
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.seed import isolate_rng
from pytorch_lightning.utilities.signature_utils import is_param_in_hook_signature
from torchmetrics import Metric

from asrdata.batching import Budget
from asrdata.batching.plan import Request
from asrdata.batching.windowed.plan import WindowedPlan
from asrdata.batching.worst import WorstBatches, least_budget
from asrdata.datamodules.memory import Limit, memory_limit, return_freed_memory
from asrdata.datamodules.ranks import gather, rank_and_world_size
from asrdata.errors import ConfigError, DataError
from asrdata.loading.fetch import BatchDataset
from asrdata.pipelines.pipeline import Pipeline

log = logging.getLogger(__name__)

_KEY = "batching.max_batch_seconds=auto"
_SAMPLED_ROWS = 500_000  # of a windowed plan
_FEW_STEPS = 10
_TOO_LARGE = re.compile(r"out of memory|alloc|32.?bit", re.IGNORECASE)


@dataclass(frozen=True)
class Trial:
    """A model in its training setup. `loss` takes a batch as the loader gives it."""

    model: torch.nn.Module
    loss: Callable[[Any], torch.Tensor]
    optimizer: torch.optim.Optimizer
    device: torch.device


def fit_budget(pipeline: Pipeline, trial: Trial) -> None:
    """Give the pipeline the largest budget that fits on every rank. All ranks call it, and try the same batches."""
    if is_on_cpu := (trial.device.type, sys.platform) == ("cpu", "linux"):
        return_freed_memory()
    if pipeline.found_budget:  # by the run that is resumed
        return
    planning, (rank, world_size) = pipeline.planning, rank_and_world_size(None)
    largest, rule = pipeline.selection.largest, planning.rule
    assert isinstance(rule, Budget)
    if largest.groups is not None or not (is_on_cpu or trial.device.type == "cuda"):
        raise ConfigError(f"{_KEY} is for speech, on a CUDA device or under Linux on a CPU. Set it to a number.")
    longest = largest.lengths.clip(planning.packer.seconds if planning.packer else 0)
    least = least_budget(rule, replace(largest, lengths=longest))
    plan = planning.with_budget(least).planner(pipeline.states.windowed).plan(0, 1)
    items = (plan.whole(_SAMPLED_ROWS) if isinstance(plan, WindowedPlan) else plan).items
    source = pipeline.source("train")
    dataset = BatchDataset(source, pipeline.loader.on_error == "skip", pipeline.loader.fetcher())

    def load(request: Request) -> tuple[Any, list[str]]:
        """Return the batch, and why rows were skipped on any rank. An error is raised on all, so that none waits."""
        fetched = dataset[request]
        faults = gather((fetched.error, fetched.skipped or {}))
        for error in (error for error, _ in faults if error):
            raise error
        return fetched.batch, [why for _, skipped in faults for why in skipped.values()]

    def fits(request: Request) -> bool:
        batch, skipped = load(request)
        if any(gather(batch is None)):
            raise DataError(f"{_KEY} has no row to try: {skipped[0]}")
        return all(gather(_steps(trial, source.receive(batch), limit)))

    worst: WorstBatches = WorstBatches(rule, items, world_size, cache(lambda n: not load(worst.request(n, 1))[1]))
    with _restored(trial), memory_limit(trial.device, world_size) as limit:
        seconds = worst.largest_budget(least, fits)
    if seconds is None:
        raise ConfigError(
            f"{_KEY}: even one row of up to {least} s does not fit in memory. Lower filter.max_seconds, or save memory "
            "with gradient checkpointing, mixed precision or LoRA."
        )
    pipeline.use_budget(seconds)
    steps = pipeline.planner.steps(world_size)
    if rank == 0:
        few = " So few steps may train badly: if so, set a smaller number." if steps < _FEW_STEPS else ""
        level = logging.WARNING if few else logging.INFO
        log.log(level, "%s found %d, so an epoch has %d step%s.%s", _KEY, seconds, steps, "s" * (steps > 1), few)


def lightning_trial(trainer: Trainer) -> Trial:
    """Call the module's `training_step` as the Trainer would, but outside DDP and without its logging."""
    module, strategy, precision = trainer.lightning_module, trainer.strategy, trainer.precision_plugin
    if not module.automatic_optimization or re.search("FSDP|DeepSpeed|ModelParallel", type(strategy).__name__):
        raise ConfigError(f"{_KEY} needs automatic optimization and an unsharded model. Set it to a number.")
    index = [0] if is_param_in_hook_signature(module.training_step, "batch_idx", min_args=2) else []

    def loss(batch: Any) -> torch.Tensor:
        batch = strategy.batch_to_device(module._on_before_batch_transfer(precision.convert_input(batch)))
        with _replaced(module, "log", lambda *_, **__: None), precision.train_step_context():
            output: Any = module.training_step(batch, *index)
        return output["loss"] if isinstance(output, dict) else output

    # There is no optimizer yet where `configure_optimizers` asks for `estimated_stepping_batches`.
    optimizer = trainer.optimizers[0] if trainer.optimizers else torch.optim.AdamW(module.parameters())
    return Trial(module, loss, optimizer, strategy.root_device)


def _steps(trial: Trial, batch: Any, limit: Limit) -> bool:
    """Whether a step fits beside the optimizer's state and earlier gradients, as under gradient accumulation."""
    is_first = all(parameter.grad is None for parameter in trial.model.parameters())
    try:
        with limit(), torch.enable_grad():
            for _ in range(1 + is_first):
                trial.loss(batch).backward()
                trial.model.zero_grad(set_to_none=False)  # so that unscaled gradients cannot make the weights NaN
                trial.optimizer.step()
        return True
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _TOO_LARGE.search(str(error)):
            raise
    gc.collect()  # only now has the traceback let go of the activations
    torch.cuda.empty_cache()
    return False


@contextmanager
def _restored(trial: Trial) -> Iterator[None]:
    """Put the model in training mode. Afterwards its weights, the optimizer and the random streams are as they were."""
    model, optimizer = trial.model, trial.optimizer
    weights = {name: w.detach().to("cpu", copy=True) for name, w in _changeable(model).items()}
    state, modes = deepcopy(optimizer.state_dict()), {module: module.training for module in model.modules()}
    with isolate_rng(), ExitStack() as patches:
        for module in modes:
            # A rank that runs out of memory would leave the others waiting in a synchronised layer.
            module.training = not isinstance(module, torch.nn.SyncBatchNorm)
            for owner in (module, getattr(module, "config", None)):
                if getattr(owner, "layerdrop", 0):  # the worst step drops no layer
                    patches.enter_context(_replaced(owner, "layerdrop", 0.0))
        try:
            yield
        finally:
            model.zero_grad()
            optimizer.load_state_dict(state)
            for name, tensor in _changeable(model).items():
                tensor.data.copy_(weights.get(name, tensor))
            for module, mode in modes.items():
                module.training = mode
                if isinstance(module, Metric):
                    module.reset()


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name)
    vars(owner)[name] = value
    try:
        yield
    finally:
        vars(owner)[name] = before
        if before is None:  # it was the class's
            del vars(owner)[name]


def _changeable(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: w for name, w in model.named_parameters() if w.requires_grad} | dict(model.named_buffers())
