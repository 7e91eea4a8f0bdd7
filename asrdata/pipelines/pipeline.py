"""A pipeline plans and loads batches, from parts that each data type supplies.

| Part | Answers |
|---|---|
| `opener` | which rows does each split have? |
| `inputs`, `vocabulary` | what do the model's features and ids mean? A checkpoint saves them. |
| `builder` | how large is each row, and how do some rows become a batch? |
| `checks` | would these rows give a wrong model or score? |
| `planning` | which training rows are kept, and in which batch and epoch does each come? |
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol

import numpy as np

from asrdata.allow import Allowed
from asrdata.batching import Balanced, Budget, Packing, Rule, Sampler, Sequential, Sizes, Windows
from asrdata.batching.plan import Plan
from asrdata.batching.planner import Planner, evaluation_plan
from asrdata.batching.windowed.planner import WindowedPlanner
from asrdata.core.cache import Cache
from asrdata.core.custom_classes import hidden_state
from asrdata.core.fingerprints import fingerprint, settings_of
from asrdata.errors import ConfigError, check_choice
from asrdata.loading.rows import Rows, S
from asrdata.loading.settings import LoaderSettings
from asrdata.loading.state import StateFormat
from asrdata.manifest.history import History
from asrdata.manifest.splits import Splits
from asrdata.pipelines.opener import SplitOpener
from asrdata.pipelines.planning import PlanInputs, Planning, check_balance, rule_for
from asrdata.pipelines.selection import Filter, Selection
from asrdata.pipelines.vocabulary import Vocabulary
from asrdata.stores import LmdbStore
from asrdata.stores.build import StoreSpec

if TYPE_CHECKING:
    from asrdata.loading.batch import Source
    from asrdata.loading.loader import EvalLoader, TrainLoader
    from asrdata.pipelines.speech.checks import SpeechChecks


class BatchBuilder(Protocol[S]):
    """What a data type knows of its rows."""

    def plan_inputs(self, rows: Rows[S], role: str) -> PlanInputs: ...

    def source(self, rows: Rows[S], role: str) -> "Source[S]":
        """Return what loads these rows, first preparing whatever it reads from."""

    def facts(self, roles: Sequence[str]) -> dict[str, str]:
        """Return the data type's lines of the summary."""


class ModelInputs(Protocol):
    def saved(self) -> dict[str, Any]:
        """Return what a model's features and ids mean, as plain values for its checkpoint."""


class SplitStores(Protocol):
    @property
    def settings(self) -> LmdbStore: ...

    def spec(self, split: Any) -> StoreSpec | None:
        """Return how to build the split's store, if it can be built here."""


class Pipeline(Generic[S]):
    """From a corpus to batches. A data type's subclass only makes the parts; it overrides nothing.

    All that is slow happens on first use, and is cached under a file lock, so any number of ranks and jobs may
    start at once. A role is `train`, `dev`, `test` or `predict`, which reads the test splits and needs no transcripts.
    """

    item_name: ClassVar[str] = "utterances"
    opener: SplitOpener[S]
    builder: BatchBuilder[S]
    vocabulary: Vocabulary | None = None
    inputs: ModelInputs | None = None
    stores: SplitStores | None = None
    checks: "SpeechChecks | None" = None
    found_budget: float | None = None  # seconds, for `max_batch_seconds=auto`

    def __init__(
        self,
        *,
        corpus: Any,
        splits: Splits,
        batching: Rule | None = None,
        packing: Packing | None = None,
        windows: Windows | None = None,
        sampler: Sampler | None = None,
        filter: Filter | None = None,
        loader: LoaderSettings | None = None,
        seed: int = 0,
        cache_dir: str | Path | None = None,
        on_change: str = "error",
        allow: Allowed | Sequence[str] = (),
        history: History | None = None,
    ) -> None:
        check_choice("resume.on_change", on_change, ("error", "new_epoch"))
        check_balance(splits)
        self.corpus, self.splits, self.seed, self.on_change = corpus, splits, seed, on_change
        self.batching, self.sampler = batching or Budget(), sampler or Balanced()
        self.filter, self.loader = filter or Filter(), loader or LoaderSettings()
        self.packing, self.windows = packing or Packing(), windows or Windows()
        self.allow = allow if isinstance(allow, Allowed) else Allowed(allow)
        self.cache_dir, self.cache = cache_dir, Cache(cache_dir, self.allow.require)
        self.history = history or History()  # of the model that this data is for
        if not isinstance(self.batching, Rule) or not isinstance(self.sampler, Sampler):
            raise ConfigError("A batching rule needs train_batches and eval_batches, and a sampler needs deal.")
        # Taken before they are used, as using them may change what they hold.
        self._custom_settings = {"batching rule": hidden_state(self.batching), "sampler": hidden_state(self.sampler)}

    def entries(self, role: str) -> list[str]:
        return self.opener.entries(role)

    def rows(self, role: str) -> Rows[S]:
        return self.opener.rows(role)

    def opened(self, roles: Sequence[str]) -> list[S]:
        return self.opener.opened(roles)

    @property
    def has_tokenizer(self) -> bool:
        return bool(self.vocabulary and self.vocabulary.has_tokenizer)

    def tokenizer_fingerprint(self) -> str | None:
        return self.vocabulary.tokenizer.fingerprint() if self.vocabulary else None

    def saved_inputs(self) -> dict[str, Any]:
        return self.inputs.saved() if self.inputs else {}

    @cached_property
    def planning(self) -> Planning:
        inputs = self.builder.plan_inputs(self.rows("train"), "train")
        if self.packing.pack and not inputs.sample_rate:
            raise ConfigError(
                f"batching.pack joins audio, and this data has {self.item_name}. Set batching.pack=false."
            )
        return Planning(
            inputs=inputs,
            splits=self.splits,
            rule=self.batching,
            sampler=self.sampler,
            filter=self.filter,
            packing=self.packing,
            windows=self.windows,
            seed=self.seed,
            cache=self.cache,
            allow=self.allow,
        )

    @property
    def selection(self) -> Selection:
        return self.planning.selection

    @property
    def planner(self) -> Planner | WindowedPlanner:
        return self._planner(self.states.windowed)

    @property
    def has_auto_budget(self) -> bool:
        return bool(self.found_budget or self.planning.lacks_budget)

    def use_budget(self, seconds: float) -> None:
        """Train with this in place of `max_batch_seconds=auto`."""
        self.planning, self.found_budget = self.planning.with_budget(seconds), seconds
        self.states.identities.clear()

    def _planner(self, windowed: bool) -> Planner | WindowedPlanner:
        return self.planning.planner(windowed)

    @cached_property
    def states(self) -> StateFormat:
        """Saves and restores a position, with all that a resume must find unchanged."""

        def identify(windowed: bool) -> dict[str, Any]:
            tokenizer, vocabulary = self.tokenizer_fingerprint(), self.vocabulary.identity if self.vocabulary else {}
            custom = {f"settings of your {name}": digest for name, digest in self._custom_settings.items() if digest}
            return {"tokenizer": tokenizer} | self.planning.identity(windowed) | custom | vocabulary

        def adopt(saved: dict[str, Any]) -> None:
            if self.has_auto_budget and saved["batching"]["kind"] == type(self.batching).__name__:
                seconds = saved["batching"].get("max_batch_seconds", Budget.max_batch_seconds)
                if seconds != "auto":
                    self.use_budget(seconds)

        # In corpus order, a rank is through with a chunk before it needs the next.
        wants_windows = self.planning.inputs.is_chunked and type(self.batching) is not Sequential
        return StateFormat(identify, adopt, self.on_change, windowed=self.windows.windowed, by_default=wants_windows)

    def identity(self, roles: Sequence[str]) -> dict[str, Any]:
        """Return what all ranks must agree on."""
        evaluated = [(split.name, split.fingerprint) for split in self.opened([r for r in roles if r != "train"])]
        eval_size = {"size": getattr(self.batching, "eval_batch_size", 0)}
        return (self.states.identity if "train" in roles and self.entries("train") else {}) | {
            "evaluation corpus": fingerprint(evaluated),
            "tokenizer": None if "predict" in roles else self.tokenizer_fingerprint(),
            "evaluation batching": settings_of(self.batching) | eval_size,
        }

    def evaluation_plan(self, role: str, world_size: int) -> Plan:
        rows, sizes, chunks = self.rows(role), Sizes(lengths=np.empty(0), extents=np.empty(0)), None
        if rows.splits:
            inputs = self.builder.plan_inputs(rows, role)
            sizes = inputs.sizes_of(np.arange(len(rows)))
            windowed = inputs.is_chunked if self.windows.windowed is None else self.windows.windowed
            chunks = inputs.chunks if windowed and any(len(some) for _, some in inputs.chunk_columns) else None
        rule = self.batching
        if isinstance(rule, Budget) and rule.max_batch_seconds == "auto":  # the search tries no decoding
            rule = replace(rule, max_batch_seconds=min(float(Budget.max_batch_seconds), self.found_budget or np.inf))
        return evaluation_plan(rule_for(rule, sizes), sizes, rows.spans, world_size, chunks)

    def prepare(self, roles: Sequence[str]) -> None:
        for role in filter(self.entries, roles):
            self.source(role)

    def source(self, role: str) -> "Source[S]":
        if role == "train" and self.vocabulary:
            self.vocabulary.check_labels(self.planning)
        return self.builder.source(self.rows(role), role)

    def train_loader(self, ranks: Callable[[], tuple[int, int]] = lambda: (0, 1)) -> "TrainLoader":
        """`ranks` gives this rank and the world size, and is called only once a length or a batch is wanted."""
        from asrdata.loading.loader import TrainLoader

        return TrainLoader(self.source("train"), self.loader, ranks, self._planner, self.states)

    def eval_loader(self, role: str, ranks: Callable[[], tuple[int, int]] = lambda: (0, 1)) -> "EvalLoader":
        from asrdata.loading.loader import EvalLoader

        return EvalLoader(self.source(role), self.loader, ranks, partial(self.evaluation_plan, role))
