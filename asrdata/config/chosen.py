"""Which keys the user is behind, beyond those on the command line."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.types import RunMode
from omegaconf import OmegaConf


def override_keys(overrides: Sequence[str]) -> list[str]:
    return [override.partition("=")[0].lstrip("+~") for override in overrides]


def origins_matter(loader: ConfigLoaderImpl, config_name: str | None, overrides: Sequence[str]) -> bool:
    """Only another's class, or another's config files, make it matter where a value came from."""
    has_other_files = any(source.provider not in ("hydra", "main", "schema") for source in loader.get_sources())
    is_ours = config_name == "config" and any(source.path == "asrdata.conf" for source in loader.get_sources())
    return has_other_files or not is_ours or any("_target_" in text or "searchpath" in text for text in overrides)


def chosen_keys(loader: ConfigLoaderImpl, config_name: str | None, overrides: Sequence[str]) -> set[str]:
    """Return the keys of the user's own config files, and of those of asrdata's that an override names."""
    named = set(override_keys(overrides))
    keys: set[str] = set()
    for default in loader.compute_defaults_list(config_name, list(overrides), RunMode.RUN).defaults:
        path, package = default.config_path or "", default.package or ""
        if path.startswith("hydra/") or (found := loader.repository.load_config(path)) is None:
            continue
        if found.path != "pkg://asrdata.conf" or path.partition("/")[0] in named:
            keys.update(_keys(OmegaConf.to_container(found.config), f"{package}." if package else ""))
    return keys


def _keys(values: Any, prefix: str) -> Iterator[str]:
    for key, value in values.items() if isinstance(values, Mapping) else ():
        if key not in ("defaults", "hydra"):
            yield f"{prefix}{key}"
            yield from () if prefix else _keys(value, f"{key}.")
