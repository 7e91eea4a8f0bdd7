"""A job's config, parsed once into frozen values, with what the user chose."""

import re
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from asrdata.allow import Allowed
from asrdata.config.choices import config_groups, group_defaults, packaged, packaged_choices, top_level_keys
from asrdata.config.instantiate import DIRECTIVES, call, find_target, parameters
from asrdata.config.paths import make_absolute
from asrdata.config.pretrained import fill_in_from_model
from asrdata.config.secrecy import URL_GROUPS, find_secrets, map_leaves, without
from asrdata.errors import ConfigError, check_range, suggest
from asrdata.io import redacted_url

Section = Mapping[str, Any]


@dataclass(frozen=True)
class Resume:
    dir: str | None = None
    on_change: str = "error"


@dataclass(frozen=True)
class Checkpointing:
    every_n_steps: int | None = None

    def __post_init__(self) -> None:
        check_range("checkpoint.every_n_steps", self.every_n_steps, 1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A field for each top-level key of `conf/config.yaml`, and then where the values came from.

    A `Section` is read-only. It holds the arguments of the class that its group builds, which checks and types them.
    """

    seed: int
    cache_dir: str | None
    ckpt_path: str | None
    init_from: str | None
    allow: Allowed
    resume: Resume
    checkpoint: Checkpointing

    task: Section
    data: Section
    corpus: Section
    tokenizer: Section
    features: Section
    augment: Section
    batching: Section
    sampler: Section
    filter: Section
    store: Section
    loader: Section
    recipe: Section
    scoring: Section
    trainer: Section
    engine: Section
    logger: Section

    given: tuple[str, ...] = ()  # the dotted keys and the groups that the user overrode, as opposed to a preset
    chosen: frozenset[str] = frozenset()  # keys from the user's own files, or from a choice that they named
    overruled: frozenset[str] = frozenset()  # keys and groups that a checkpoint decided, whatever was given
    is_restored: bool = False  # whether the tokenizer and features are a checkpoint's
    objects: Mapping[str, Any] = field(default_factory=dict)  # what `load` was given in place of a group's choice
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # each with what is saved in its place

    def __post_init__(self) -> None:
        for group in SECTIONS:
            object.__setattr__(self, group, MappingProxyType(dict(self.section(group))))

    @classmethod
    def parse(
        cls, values: Mapping[str, Any], given: Iterable[str], chosen: Iterable[str], secrets: Mapping[str, str]
    ) -> Self:
        """`values` are as `as_dict` returns them."""
        if not isinstance(values["seed"], int):
            raise ConfigError(f"seed={values['seed']} must be a whole number.")
        typed = {
            "allow": Allowed(values["allow"] or ()),
            "resume": call(Resume, values["resume"], "resume"),
            "checkpoint": call(Checkpointing, values["checkpoint"], "checkpoint"),
        }
        fields: dict[str, Any] = {"logger": {}, **values, **typed}
        return cls(**fields, given=tuple(dict.fromkeys(given)), chosen=frozenset(chosen), secrets=secrets)

    def section(self, group: str) -> Section:
        return getattr(self, group)

    def with_keys(self, group: str, **keys: Any) -> Self:
        """Return a copy in which these keys of a section have other values."""
        return self.with_section(group, {**self.section(group), **keys})

    def with_section(self, group: str, section: Any) -> Self:
        return replace(self, **{group: section})

    def as_dict(self) -> dict[str, Any]:
        """Return the config as plain values, secrets included."""
        values = {key: getattr(self, key) for key in sorted(top_level_keys())}
        values |= {"allow": self.allow.names, "resume": asdict(self.resume), "checkpoint": asdict(self.checkpoint)}
        return values | {group: dict(values[group]) for group in SECTIONS}

    @property
    def public(self) -> dict[str, Any]:
        """The values as they may be written down."""
        return without(self.secrets, self.as_dict())

    def is_set(self, key: str) -> bool:
        """Whether the user is behind a key's value, and not one of asrdata's defaults."""
        return key in self.chosen or any(name == key or name.startswith(f"{key}.") for name in self.given)


SECTIONS = [name for name, kind in Settings.__annotations__.items() if kind is Section]


def resolve(
    config: DictConfig,
    given: Iterable[str],
    working_dir: Path,
    chosen: Collection[str] = (),
    placeholders: Mapping[str, Any] | None = None,
) -> Settings:
    """Resolve interpolations, refuse unknown keys, and make paths absolute from `working_dir`.

    A top-level key that the user's own files add, such as `model`, is theirs and is left alone. `placeholders` maps
    strings in `config` to the Python objects that they stand for.
    """
    known = top_level_keys()
    theirs = {key.partition(".")[0] for key in chosen} - known
    try:
        values: Any = {key: _resolved(config, str(key)) for key in config if key not in theirs}
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    for key, value in values.items():
        if key not in known:
            raise ConfigError(f"The key {key} is unknown.{suggest(key, known)}")
        if isinstance(packaged("config").get(key), dict) and not isinstance(value, dict):
            raise ConfigError(f"{key}={value} is not a choice. Set its keys, as {key}.NAME=VALUE.")
    values |= {group: map_leaves(values[group], redacted_url) for group in URL_GROUPS if group in values}
    secrets = find_secrets(OmegaConf.to_container(config), values)
    values = map_leaves(values, lambda text: (placeholders or {}).get(text, text))
    _fill_in_defaults(values)
    for group, section in values.items():
        if isinstance(section, dict):
            _check_keys(group, section)
    for name, part in (values["corpus"].get("parts") or {}).items():
        values["corpus"]["parts"][name] = _mix_part(name, part)
    make_absolute(values, working_dir)
    fill_in_from_model(values)
    return Settings.parse(values, given, chosen, secrets)


def check_key(group: str, key: str, is_added: bool = True) -> None:
    """Refuse a key that no file in `conf/` has, without importing its class, which may take seconds.

    One that `is_added` with a `+` may be a rarely used argument of the class. It is left for the class to refuse,
    unless it is one keystroke from a known key.
    """
    if key in {*(known := group_defaults(group)), *DIRECTIVES}:
        return
    from rapidfuzz.distance import OSA  # slow to import

    if not is_added or any(OSA.distance(key, name) == 1 for name in known):
        raise ConfigError(f"The key {group}.{key} is unknown.{suggest(key, known)}")


def literal(value: Any) -> Any:
    """Escape the strings in a value, so that OmegaConf takes none of them for an interpolation."""
    return map_leaves(value, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", str(text)), str | Path)


def is_object(value: Any) -> bool:
    """Whether it is a Python object, which a config cannot hold."""
    return not isinstance(value, bool | int | float | str | bytes | Path | dict | list | tuple | None)


def _resolved(config: DictConfig, key: str) -> Any:
    value = config[key]
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def _check_keys(group: str, section: dict[str, Any]) -> None:
    """A user's own class may take any key, so its keys are checked when it is built."""
    choices = packaged_choices(group).values()
    if choices and section.get("_target_") not in [choice.get("_target_") for choice in choices]:
        return
    for key in section.keys() - {*group_defaults(group), *DIRECTIVES}:
        check_key(group, key, is_added=bool(choices))
        if str(section.get("_target_")).startswith("asrdata.") and key not in parameters(find_target(section, group)):
            check_key(group, key, is_added=False)


def _fill_in_defaults(values: dict[str, Any]) -> None:
    """A key may be missing because `~key` removed it, or because an earlier release wrote the config."""
    for key, default in deepcopy(packaged("config")).items():
        if isinstance(default, dict):
            values[key] = default | values.get(key, {})
        elif key != "defaults":
            values.setdefault(key, default)
    for group in config_groups() - {"trainer", "experiment", "logger"}:
        if "_target_" not in values.get(group, {}):
            raise ConfigError(f"{group} needs a choice: one of {', '.join(packaged_choices(group))}.")


def _mix_part(name: str, part: Any) -> Any:
    kinds = packaged_choices("corpus")
    if is_object(part):
        return part
    if not isinstance(part, dict) or ("_target_" not in part and part.get("kind") not in list(kinds)):
        raise ConfigError(f"corpus.parts.{name} needs a _target_, or a kind: one of {', '.join(kinds)}.")
    if kind := part.pop("kind", None):
        part = {key: value for key, value in kinds[kind].items() if key in ("_target_", "root")} | part
    return part
