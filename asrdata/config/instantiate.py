"""Calling the class that a section names with the keys that it takes, checked against its annotations."""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from asrdata.errors import ConfigError, suggest

Context = Mapping[str, Callable[[], Any]]
NO_CONTEXT: Context = {}
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Sequence: "a list"}


def find_target(section: Mapping[str, Any], group: str) -> Callable[..., Any]:
    try:
        return pkgutil.resolve_name(section["_target_"])
    except (ImportError, AttributeError, ValueError, TypeError, KeyError) as error:
        raise ConfigError(
            f"{group}._target_={section.get('_target_')} cannot be imported: {error}. Is its folder on PYTHONPATH?"
        ) from None


def parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the named parameters, with those of the base classes that `**options` is passed on to."""
    found: dict[str, inspect.Parameter] = {}
    functions = [target]
    if isinstance(target, type):
        functions = [vars(base)["__init__"] for base in target.__mro__[:-1] if "__init__" in vars(base)]
    for function in functions:
        try:
            hints = get_type_hints(function)
        except (NameError, TypeError):
            hints = {}
        own = list(inspect.signature(function).parameters.values())[isinstance(target, type) :]
        for parameter in own:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                found.setdefault(parameter.name, parameter.replace(annotation=hints.get(parameter.name, Any)))
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own):
            break
    return found


def call(
    target: Callable[..., Any],
    section: Mapping[str, Any],
    group: str,
    shared_keys: Collection[str] = (),
    context: Context = NO_CONTEXT,
) -> Any:
    """Call `target` with the section's keys. A null leaves the target's own default.

    A key that the target does not take is an error unless it is in `shared_keys`. `context` supplies
    arguments that are not settings, each computed only if the target takes it.
    """
    taken = parameters(target)
    arguments = {name: supply() for name, supply in context.items() if name in taken and section.get(name) is None}
    for key, value in section.items():
        if key in taken and value is not None:
            arguments[key] = _checked(
                _built(value, f"{group}.{key}"), taken[key].annotation, f"{group}.{key}".lstrip(".")
            )
        elif key not in {*taken, *shared_keys, "_target_"}:
            raise ConfigError(f"The key {group}.{key} is unknown.{suggest(key, {*taken, *shared_keys})}")
    for name, parameter in taken.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise ConfigError(f"{target.__name__} needs {name}. Set {group}.{name}, or make another choice of {group}.")
    return target(**arguments)


def _built(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_built(item, key) for item in value]
    if isinstance(value, dict) and "_target_" in value:
        return call(find_target(value, key), value, key)
    return value


def _checked(value: Any, annotation: Any, key: str) -> Any:
    is_union = get_origin(annotation) in (Union, UnionType)
    options = [kind for kind in (get_args(annotation) if is_union else [annotation]) if kind not in (NoneType, Path)]
    kinds = [get_origin(kind) or kind for kind in options]
    if not kinds or any(kind not in _WORDS for kind in kinds) or type(value) in kinds:
        return tuple(value) if isinstance(value, list) and Sequence in kinds else value
    if type(value) in (int, float):
        if float in kinds:
            return value
        if int in kinds and float(value).is_integer():
            return int(value)
        if str in kinds:
            return str(value)
    if Sequence in kinds:
        item_kind = next(iter(get_args(options[kinds.index(Sequence)])), Any)
        return tuple(_checked(item, item_kind, key) for item in (value if isinstance(value, list) else [value]))
    raise ConfigError(f"{key}={value} must be {' or '.join(_WORDS[kind] for kind in kinds)}.")
