"""Loading from Hugging Face's hub or from a folder. None of a model's own code is run."""

from typing import Any

from asrdata.errors import ConfigError, DataError, import_extra


def load_pretrained(kind: str, name: str, key: str = "recipe.pretrained", **options: Any) -> Any:
    """`kind` is a class in transformers, and `key` the setting that gave the name."""
    transformers = import_extra("transformers", "transformers")
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise DataError(f"Cannot load {key}={name}: {str(error).strip().splitlines()[0]}") from None


def whisper_config(name: str) -> Any:
    if (config := load_pretrained("AutoConfig", name)).model_type != "whisper":
        raise ConfigError(
            f"recipe.pretrained={name} is a {config.model_type} model. Name one such as openai/whisper-tiny."
        )
    return config
