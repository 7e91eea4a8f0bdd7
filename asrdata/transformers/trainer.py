"""transformers' Trainer on a data module's loaders, which shard and resume themselves."""

import json
import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from asrdata.core.seeding import key_seed
from asrdata.datamodules import SpeechDataModule
from asrdata.datamodules.budget import Trial, fit_budget
from asrdata.datamodules.ranks import agree
from asrdata.errors import ConfigError, ResumeError, check_choice, import_extra
from asrdata.loading.loader import EvalLoader, TrainLoader
from asrdata.loading.state import Position
from asrdata.manifest import history
from asrdata.pipelines.checkpoint import HISTORY_KEY, Checkpoint
from asrdata.pipelines.speech.checks import check_lengths
from asrdata.pretrained.forward import family_of, row_losses, unwrapped
from asrdata.pretrained.saving import save_processor, why_no_processor
from asrdata.runtime.scoring import fitted_scoring
from asrdata.scoring import Scoring
from asrdata.transformers.arguments import adapt_arguments, check_keywords, check_parallelism
from asrdata.transformers.model import fit_to_data, score

if TYPE_CHECKING:
    import transformers
else:
    import_extra("accelerate", "transformers")
    transformers = import_extra("transformers", "transformers")

STATE_FILE = "asrdata.ckpt"  # in a checkpoint's folder: the data module's state, which has its version
_TRAINER_STATE = "trainer_state.json"  # the last file that transformers writes there
_HOOKS = ("get_resumed_dataloader", "loss_is_scaled_for_ga", "_init_training_state", "_run_epoch")


class Trainer(transformers.Trainer):
    """Trains a CTC or encoder-decoder model on `data`, and scores it by WER. Other keywords are transformers' own.

    A step's loss is the mean over the labels of all ranks and all accumulated batches, without fillers. A resume is
    a seek, on any number of ranks. `normalizer` is as `scoring.normalizer`.

        data = asrdata.load("experiment=whisper", "corpus=manifest", "corpus.train=[train.csv]")
        Trainer(model=model, args=TrainingArguments("run"), data=data).train()
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self, model: Any = None, args: Any = None, *, data: SpeechDataModule, normalizer: str = "plain", **options: Any
    ) -> None:
        if not all(hasattr(transformers.Trainer, hook) for hook in _HOOKS):
            raise ConfigError(
                f"The Trainer of transformers {transformers.__version__} lacks hooks that an exact resume needs. "
                'Install "transformers>=5.27,<6".'
            )
        if not isinstance(data, SpeechDataModule):
            raise ConfigError(f"data must be what asrdata.load returns for speech, not a {type(data).__name__}.")
        check_keywords([name for name, value in options.items() if value is not None])
        args, pipeline = args or transformers.TrainingArguments(), data.pipeline
        adapt_arguments(args, pipeline)
        if args.eval_strategy != "no":
            _check_role(data, "dev")
        super().__init__(model, args, eval_dataset="dev", **options)
        check_parallelism(self)
        self.data, self.scoring = data, Scoring(normalizer=normalizer)
        if earlier := history.History.in_folder(family_of(self.model).name):
            pipeline.history = earlier.followed_by(pipeline.history)
        self._loader: TrainLoader
        self._resumed: Path | None = None

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *more: Any, **options: Any) -> Any:
        """`True` resumes from the latest checkpoint in `args.output_dir` that was written completely."""
        if resume_from_checkpoint is True:
            resume_from_checkpoint = _latest_checkpoint(Path(self.args.output_dir))
        self._resumed = Path(resume_from_checkpoint) if resume_from_checkpoint else None
        if self._resumed and not all((self._resumed / name).is_file() for name in (STATE_FILE, _TRAINER_STATE)):
            raise ResumeError(
                f"{self._resumed} is no complete checkpoint of asrdata's Trainer, which has {STATE_FILE} and "
                f"{_TRAINER_STATE}. To start a new run from its weights, load the model from it."
            )
        try:
            return super().train(self._resumed and str(self._resumed), *more, **options)
        finally:
            self.data.teardown()

    def get_train_dataloader(self) -> TrainLoader:
        data, pipeline = self.data, self.data.pipeline
        roles = ["train", "dev"] if self.args.eval_strategy != "no" or self.args.eval_on_start else ["train"]

        def open_data() -> dict[str, Any]:
            fit_to_data(self.model, pipeline, "train")
            for role in roles:
                data.check(role, trains=True)
                check_lengths(pipeline, role)
            pipeline.checks.early(roles)
            self._loader = data.train_dataloader().for_device(self.args.device)
            self._loader.seek(Position())
            if self._resumed:
                data.load_state_dict(Checkpoint.read(self._resumed / STATE_FILE).contents)
                self._loader.set_epoch(self._loader.epoch)  # the next, if that one was over
            return pipeline.identity(roles) | {"checkpoint": self._loader.position}

        with pipeline.loader.fetcher().active():
            agree(open_data)
            if pipeline.has_auto_budget:
                self._fit_budget()
        return self._loader

    def get_eval_dataloader(self, eval_dataset: str | None = None) -> EvalLoader:
        """In place of a dataset, `evaluate` and `predict` take the role "dev" or "test"."""
        data, role = self.data, "dev" if eval_dataset is None else eval_dataset
        _check_role(data, role)
        with data.pipeline.loader.fetcher().active():
            fit_to_data(self.model, data.pipeline, role)
            check_lengths(data.pipeline, role)
            return (data.val_dataloader() if role == "dev" else data.test_dataloader()).for_device(self.args.device)

    def get_test_dataloader(self, test_dataset: str) -> EvalLoader:
        return self.get_eval_dataloader(test_dataset)

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: torch.device) -> tuple[list, Any]:
        """Return one step's inputs, and their labels on all ranks. Dropout too is a function of the position."""
        batches = [next(epoch_iterator).to(device) for _ in range(num_batches)]
        step_seed = key_seed(self.args.seed, "model", self.state.global_step, self.args.process_index)
        transformers.set_seed(step_seed % 2**32)
        is_ctc, name = family_of(self.model).is_ctc, unwrapped(self.model).main_input_name
        labels = sum(((b.label_lengths if is_ctc else b.token_lengths - 1) * ~b.is_filler).sum() for b in batches)
        inputs = [{"batch": batch, name: batch.features} for batch in batches]
        return inputs, self.accelerator.reduce(labels, "sum").clamp_min(1)

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """Return this batch's part of the step's loss. DDP divides the gradients by the world size."""
        losses, _ = row_losses(model, batch := inputs["batch"], self.data.tokenizer)
        return (losses * ~batch.is_filler).sum() * self.args.world_size / num_items_in_batch

    def evaluation_loop(
        self, dataloader: EvalLoader, description: str, metric_key_prefix: str = "eval", **_: Any
    ) -> Any:
        """The predictions are each row's `split`, `id`, `reference` and `hypothesis`."""
        args, model = self.args, self.model.eval()
        if (args.fp16_full_eval or args.bf16_full_eval) and not self.is_in_train:
            model.to(args.device, torch.float16 if args.fp16_full_eval else torch.bfloat16)
        if hasattr(self.optimizer, "eval"):  # a schedule-free optimizer has other weights for evaluation
            self.optimizer.eval()
        self.callback_handler.eval_dataloader = dataloader
        beams = None if args.prediction_loss_only else getattr(args, "generation_num_beams", None) or 1
        scoring = fitted_scoring(self.scoring, self.data.pipeline)

        def on_batch() -> None:
            self.callback_handler.on_prediction_step(args, self.state, self.control)

        with self.accelerator.autocast():
            scores, rows = score(model, dataloader, self.data.tokenizer, scoring, beams, on_batch)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        return transformers.trainer_utils.EvalLoopOutput(rows, None, metrics, scores["utterances"])

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """The folder also gets the model's processor and training history, and a checkpoint the data's state."""
        data, folder = self.data, Path(output_dir or self.args.output_dir)
        if self.args.should_save:
            folder.mkdir(parents=True, exist_ok=True)
            if reason := why_no_processor(data.tokenizer, data.pipeline.features):
                warnings.warn(f"asrdata: no processor is saved with the model: {reason}", stacklevel=2)
            else:
                save_processor(folder, family_of(self.model), data.tokenizer, data.pipeline.features)
            (folder / history.FILE_NAME).write_bytes(data.history.saved)
            if _internal_call and self.is_in_train and folder != Path(self.args.output_dir):
                (folder / _TRAINER_STATE).unlink(missing_ok=True)  # an earlier run's
                trained_on = torch.frombuffer(bytearray(data.history.saved), dtype=torch.uint8)
                torch.save(data.state_dict() | {HISTORY_KEY: trained_on}, folder / STATE_FILE)
        super().save_model(output_dir, _internal_call)

    def set_initial_training_values(self, args: Any, dataloader: TrainLoader) -> tuple[int, ...]:
        """Count the steps from the loader's position, as the world size or the accumulation may have changed."""
        pipeline, accumulated = self.data.pipeline, args.gradient_accumulation_steps
        batches = pipeline.planner.steps(args.world_size)
        per_epoch, done = math.ceil(batches / accumulated), _saved_step(self._resumed) if self._resumed else 0
        later = dataloader.position.epoch + 1
        at_epoch_end = done + math.ceil((len(dataloader) - dataloader.position.step) / accumulated)
        steps = (
            args.max_steps
            if args.max_steps > 0
            else at_epoch_end + math.ceil((args.num_train_epochs - later) * per_epoch)
        )
        epochs = later + max(math.ceil((steps - at_epoch_end) / per_epoch), 0) if steps > done else 0
        rows = int(pipeline.selection.keep.sum())
        return epochs, per_epoch, rows, rows * steps // per_epoch, rows // per_epoch, batches, steps

    def get_resumed_dataloader(self, dataloader: TrainLoader, num_batches: int) -> TrainLoader:
        return dataloader

    def _init_training_state(self, *arguments: Any) -> tuple[int, int]:
        super()._init_training_state(*arguments)
        return self._loader.epoch, 0

    def _run_epoch(self, **arguments: Any) -> None:
        """Describe a resumed epoch as whole optimizer steps that are done, and the batches that are left."""
        loader, accumulated = self._loader, self.args.gradient_accumulation_steps
        loader.set_epoch(arguments["epoch"])
        done = math.ceil(loader.position.step / accumulated) * accumulated
        batches = done + len(loader) - loader.position.step
        counts = {"steps_trained_in_current_epoch": done, "steps_in_epoch": batches}
        super()._run_epoch(**arguments | counts | {"num_update_steps_per_epoch": math.ceil(batches / accumulated)})

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Each step seeds itself, and a rank that was killed while saving may have left half a file."""

    def _fit_budget(self) -> None:
        def loss(batch: Any) -> torch.Tensor:
            with self.accelerator.autocast():
                return self.compute_loss(self.model, {"batch": batch.to(self.args.device)}, num_items_in_batch=1)

        self.create_optimizer()
        # DDP, which wraps the model only later, keeps a second copy of the gradients.
        buckets = [torch.empty_like(p) for p in self.model.parameters() if p.requires_grad and self.args.world_size > 1]
        fit_budget(self.data.pipeline, Trial(self.model, loss, self.optimizer, self.args.device))
        del buckets


def _check_role(data: SpeechDataModule, role: Any) -> None:
    check_choice("The data to score", role if isinstance(role, str) else type(role).__name__, ("dev", "test"))
    if not data.pipeline.entries(role):
        raise ConfigError(f"There is nothing to score. Give asrdata.load corpus.{role} or corpus.{role}_fraction.")


def _saved_step(checkpoint: Path) -> int:
    return json.loads((checkpoint / _TRAINER_STATE).read_bytes())["global_step"]


def _latest_checkpoint(output_dir: Path) -> Path:
    complete = {}
    for folder in output_dir.glob("checkpoint-*"):
        with suppress(OSError, ValueError):
            complete[_saved_step(folder)] = folder
    if not complete:
        raise ResumeError(f"{output_dir} holds no complete checkpoint. To start afresh, call train() with no argument.")
    return complete[max(complete)]
