"""`asrdata.load`: Hydra's composition without Hydra's global state."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from asrdata.config.settings import Settings, config_groups, literal, resolve
from asrdata.errors import ConfigError

if TYPE_CHECKING:
    from asrdata.datamodules import DataModule


def load(*overrides: str | Mapping[str, Any]) -> "DataModule":
    """Return the data module that the command line would use with these overrides.

    A mapping of keys to values, flat or nested, needs no quoting, and its strings are never interpolated:

        asrdata.load("corpus=librispeech", {"corpus.root": "/data/été 2024", "corpus.dev": ["dev-clean"]})

    It works inside another Hydra app, where relative paths start from that app's original directory.
    """
    from asrdata.config.assemble import build_data

    return build_data(compose(*overrides))


def compose(*overrides: str | Mapping[str, Any]) -> Settings:
    texts = [override for override in overrides if isinstance(override, str)]
    values: dict[str, Any] = {}
    for mapping in (override for override in overrides if not isinstance(override, str)):
        if not isinstance(mapping, Mapping):
            raise ConfigError(f"An override is a string or a mapping, not {mapping!r}. Unpack a list with *.")
        for key, value in _flatten(mapping):
            if key not in config_groups():
                values[key] = value
            elif value is not None:
                texts.append(f"{key}={value}")
    setup_globals()
    loader = ConfigLoaderImpl(create_config_search_path("pkg://asrdata.conf"))
    try:
        config = loader.load_configuration("config", texts, RunMode.RUN, from_shell=False)
        with open_dict(config):
            del config["hydra"]
        for key, value in values.items():
            OmegaConf.update(config, key, literal(value), merge=False, force_add=True)
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise ConfigError(str(error).partition("\nConfig search path")[0].strip()) from None
    working_dir = Path(HydraConfig.get().runtime.cwd) if HydraConfig.initialized() else Path.cwd()
    return resolve(config, [*override_keys(texts), *values], working_dir)


def override_keys(overrides: Iterable[str]) -> list[str]:
    return [override.partition("=")[0].lstrip("+~") for override in overrides]


def _flatten(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, DictConfig | ListConfig):
            value = OmegaConf.to_container(value, resolve=True)
        if isinstance(value, Mapping) and not prefix and "." not in key:
            yield from _flatten(value, f"{key}.")
        else:
            yield f"{prefix}{key}".lstrip("+"), value
