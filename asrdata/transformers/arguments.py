"""The arguments of transformers' Trainer that asrdata's data takes the place of."""

import warnings
from collections.abc import Collection
from dataclasses import fields
from typing import Any

from asrdata.errors import ConfigError
from asrdata.pipelines.speech.pipeline import SpeechPipeline

_OWN_DATA = ("train_dataset", "eval_dataset", "data_collator")
_OWN_SCORES = ("compute_metrics", "compute_loss_func", "preprocess_logits_for_metrics")
# These would change what is trained on.
_REFUSED = {
    "auto_find_batch_size": "give asrdata.load batching.max_batch_seconds=auto",
    "dataloader_drop_last": "give asrdata.load batching=bucket batching.drop_last=true",
    "ignore_data_skip": "resume as usual, which is a seek and reads no audio",
    "label_smoothing_factor": "override Trainer.compute_loss for another loss",
}
# These change only the speed, or a limit that the model sets.
_UNUSED = {
    "dataloader_num_workers": "loader.num_workers",
    "dataloader_persistent_workers": "loader.persistent_workers",
    "dataloader_prefetch_factor": "loader.prefetch_batches",
    "per_device_eval_batch_size": "batching.eval_batch_size",
    "train_sampling_strategy": "batching",
    "sortish_sampler": "batching",
    "generation_max_length": "the decoder's own limit",
    "generation_config": "model.generation_config",
    "average_tokens_across_devices": "the mean over all ranks' labels",
}


def check_keywords(given: Collection[str]) -> None:
    for name in given:
        if name in _OWN_DATA:
            raise ConfigError(f"Leave out {name}: the batches come from data, and need no dataset or collator.")
        if name in _OWN_SCORES:
            raise ConfigError(
                f"Leave out {name}: this Trainer computes the loss, WER and CER itself. For other scores, "
                "predict() gives every reference and hypothesis."
            )


def adapt_arguments(args: Any, pipeline: SpeechPipeline) -> None:
    """Raise for what contradicts the data, and warn of what has no effect."""
    changed = {field.name for field in fields(args) if getattr(args, field.name) != field.default}
    for name in changed & _REFUSED.keys():
        raise ConfigError(f"args.{name} does not work with asrdata's batches. Leave it out, and {_REFUSED[name]}.")
    if args.data_seed not in (None, pipeline.seed):
        raise ConfigError(
            f"The data's seed is {pipeline.seed}. Give asrdata.load seed={args.data_seed}, as in args.data_seed."
        )
    if "per_device_train_batch_size" in changed:
        _check_batch_size(args.per_device_train_batch_size, pipeline)
    if args.accelerator_config.split_batches or args.accelerator_config.dispatch_batches:
        raise ConfigError("Each rank loads its own batches. Leave split_batches and dispatch_batches out of args.")
    if unused := [f"args.{name} ({key} decides)" for name, key in _UNUSED.items() if name in changed]:
        warnings.warn(f"asrdata: no effect: {', '.join(unused)}", stacklevel=3)
    if str(args.metric_for_best_model).endswith(("wer", "cer", "error_rate", "errors")):
        args.greater_is_better = False  # transformers takes the highest of all but a loss for the best


def check_parallelism(trainer: Any) -> None:
    if trainer.args.n_gpu > 1:
        raise ConfigError(
            f"This process sees {trainer.args.n_gpu} GPUs, and DataParallel would split asrdata's batches. Start it "
            f"with torchrun --nproc-per-node={trainer.args.n_gpu}, or choose one GPU with CUDA_VISIBLE_DEVICES."
        )
    is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    if is_sharded or trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
        raise ConfigError(
            "FSDP, DeepSpeed, and tensor and sequence parallelism split the model or its batches over the ranks, and "
            "here each rank decodes by itself. Use DDP, with LoRA or gradient checkpointing to save memory."
        )


def _check_batch_size(rows: int, pipeline: SpeechPipeline) -> None:
    rule, window = pipeline.batching, pipeline.features.padded_seconds
    if rows == getattr(rule, "batch_size", None) or (window and rows * window == getattr(rule, "max_batch_seconds", 0)):
        return
    same = f"batching.max_batch_seconds={rows * window:g}" if window else f"batching=bucket batching.batch_size={rows}"
    raise ConfigError(
        f"args.per_device_train_batch_size={rows} is not the size of the data's batches. Leave it out, and give "
        f"asrdata.load {same}, or batching.max_batch_seconds=auto for the largest that fit."
    )
