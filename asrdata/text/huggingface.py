"""The tokenizer of a Hugging Face model."""

import base64
import json
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from asrdata.core.fingerprints import fingerprint
from asrdata.errors import ConfigError, DataError, check_range, suggest
from asrdata.models.ctc import CtcFamily, vocabulary_of
from asrdata.models.family import ModelFamily, family_of_tokenizer
from asrdata.models.hub import load_pretrained, read_settings
from asrdata.text.fitting import fit_text
from asrdata.text.normalizer import TAG
from asrdata.text.subword import SubwordTokenizer
from asrdata.text.symbols import CharacterTokenizer
from asrdata.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_CONFIG, _KEY = "tokenizer_config.json", "tokenizer.path"


class HuggingFaceTokenizer(Tokenizer):
    """Gives the ids that the model's own tokenizer gives. `path` is a model's name or folder; none of its code is run.

    A CTC tokenizer adds no special token, and its padding is the blank. Any other is encoded with the special
    tokens that the model expects, and has an eos only if it appends one. `language` also chooses among the
    vocabularies of an MMS model, and is part of a prompt.

    >>> HuggingFaceTokenizer(path="openai/whisper-tiny", language="de").encode("Hallo")  # doctest: +SKIP
    [50258, 50261, 50359, 50363, 21242, 50257]
    """

    family: type[ModelFamily]
    target_language: str | None = None  # which of its vocabularies a tokenizer such as MMS's uses
    _is_planned = False

    def __init__(
        self,
        *,
        path: str | Path | None = None,
        timestamps: float | bool = 0.0,
        require_language: bool = True,
        language_map: Mapping[str, str] | None = None,
        max_unknown_letters: float | None = None,
        **text: Any,
    ) -> None:
        super().__init__(**text)
        check_range("tokenizer.max_unknown_letters", max_unknown_letters, 0, 1)
        self._max_unknown_letters, self._is_new_language = max_unknown_letters, False
        self.pretrained: Any = None  # transformers' tokenizer
        self.path = None if path is None else str(path)
        if self.path is None:
            return
        if not isinstance(language_map or {}, Mapping):
            raise ConfigError(f"tokenizer.language_map={language_map} must pair languages, such as {{kab:fr}}.")
        model = self._load(self.path)
        if model.prompt_class:
            self.prompt_format = model.prompt_class(
                tokenizer=self.pretrained,
                timestamps=timestamps,
                require_language=require_language,
                language_map={str(name): str(code) for name, code in language_map.items()} if language_map else None,
                **model.prompt_settings(self.pretrained),
            )
            self.eos_id = self.prompt_format.eos_id
            if self.normalizer.language:
                self.prompt_format.code(self.normalizer.language)
        elif timestamps:
            raise ConfigError(f"tokenizer.timestamps is for a model that writes them, unlike {path}. Set it to 0.")

    @property
    def vocab_size(self) -> int:
        return self.pretrained.vocab_size if self._has_chosen else len(self.pretrained)

    @property
    def learning(self) -> dict[str, Any] | None:
        if self.pretrained is None:
            raise ConfigError("tokenizer=huggingface needs tokenizer.path: a model's name or folder.")
        return None

    def for_training(self, texts: Iterable[str]) -> Tokenizer:
        """A CTC model's vocabulary gives way to a learned one if it lacks over `max_unknown_letters` of the text."""
        if self._max_unknown_letters is None or not issubclass(self.family, CtcFamily):
            return self
        if self._is_new_language:
            lacks = f"tokenizer.language={self.normalizer.language}"
        else:
            letters = Counter(filter(str.isalpha, (c for text in texts for c in TAG.sub("", self.normalize(text)))))
            forms = {letter: (letter, letter.lower(), letter.upper()) for letter, _ in letters.most_common()}
            unknown = [c for c in forms if all(self.unk_id in self._encode(form) for form in forms[c])]
            if (share := sum(letters[c] for c in unknown) / max(letters.total(), 1)) <= self._max_unknown_letters:
                return self
            lacks = f"{share:.1%} of the training text's letters, such as {' '.join(unknown[:8])}"
        log.info("Learning a vocabulary, as that of %s lacks %s.", self.path, lacks)
        learned = SubwordTokenizer if self.family.learned_tokenizer == "subword" else CharacterTokenizer
        return learned(**self.normalizer.state())

    def for_labels(self) -> Self:
        """Prompted ids are then for `PromptFormat.join`, and as many whether or not the language is known yet."""
        twin = copy(self.fitted())
        twin._is_planned = True
        return twin

    def in_language(self, language: str | None, language_map: Mapping[str, str] | None = None) -> Self:
        """Return a prompted model's tokenizer with another language for the rows that have none."""
        prompts = self.prompt_format
        assert prompts is not None
        twin = copy(self)
        twin.normalizer = replace(self.normalizer, language=language)
        twin.prompt_format = replace(prompts, language_map=language_map or prompts.language_map)
        if language:
            twin.prompt_format.code(language)
        return twin

    def encode(self, text: str) -> list[int]:
        text, language = self.normalize(text), self.normalizer.language
        if prompts := self.prompt_format:
            ids = prompts.encode(text, language := language or (prompts.default_language if self._is_planned else None))
            if self._spellings is not None and self.unk_id in ids:
                ids = prompts.encode(fit_text(self, text), language)
            return ids if self._is_planned else prompts.join([ids])
        self.check_language(language)
        ids = self._encode(text)
        return self._encode(fit_text(self, text)) if self._spellings is not None and self.unk_id in ids else ids

    def check_language(self, language: str | None) -> None:
        if self.target_language and vocabulary_of(language, self.pretrained.vocab) not in (None, self.target_language):
            raise DataError(
                f"A row's language is {language}, but the model has a vocabulary for each language and is set to "
                f"{self.target_language}. Set tokenizer.language={language}, and train on one language at a time."
            )

    def decode(self, ids: Iterable[int], collapse_repeats: bool = False) -> str:
        numbers, prompts = list(ids.tolist() if hasattr(ids, "tolist") else ids), self.prompt_format
        starts_with_eos = prompts and numbers[:1] == prompts.prompt(prompts.default_language) == [self.eos_id]
        return super().decode(numbers[1:] if starts_with_eos else numbers, collapse_repeats)

    def state(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            self.pretrained.save_pretrained(folder)
            if family_of_tokenizer(read_settings(folder, _CONFIG).get("tokenizer_class")) is not self.family:
                Path(folder, "config.json").write_text(json.dumps({"model_type": self.family.model_types[0]}))
            paths = sorted(path for path in Path(folder).iterdir() if path.is_file())
            return _settings(self) | {"files": {p.name: base64.b64encode(p.read_bytes()).decode() for p in paths}}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        with tempfile.TemporaryDirectory() as folder:
            for name, content in state["files"].items():
                (Path(folder) / Path(name).name).write_bytes(base64.b64decode(content))
            model = self._load(folder)
        if model.prompt_class:
            self.prompt_format = model.prompt_class(tokenizer=self.pretrained, **state.get(model.model_types[0], {}))
            self.eos_id = self.prompt_format.eos_id

    def fingerprint(self) -> str:
        # Not the saved files, which change with the release of transformers.
        sample = self.pretrained.encode("Aa, 1", split_special_tokens=True)
        vocabulary = self.pretrained.vocab[self.target_language] if self._has_chosen else self.pretrained.get_vocab()
        # Stored loader states have the default where the language is now left open.
        prompts, language = self.prompt_format, self.normalizer.language
        named = self.in_language(prompts.default_language) if prompts and not language else self
        return fingerprint(_settings(named), vocabulary, sample)

    def _encode(self, text: str) -> list[int]:
        theirs = self.pretrained

        def known(tag: re.Match[str]) -> str:
            is_label = tag[0] not in self._controls and theirs.convert_tokens_to_ids(tag[0]) != self.unk_id
            return tag[0] if is_label else theirs.unk_token

        if self.normalizer.keep_tags and self.blank_id is not None:
            text = TAG.sub(known, text)
        # A transcript that spells out the blank, the eos or the like is still text.
        return theirs.encode(text, split_special_tokens=any(token in text for token in self._controls), verbose=False)

    def _decode(self, ids: list[int]) -> str:
        if self.blank_id is not None:
            return self.pretrained.decode(ids, group_tokens=False, clean_up_tokenization_spaces=False)
        options = {"clean_up_tokenization_spaces": False} if self.prompt_format else {}
        return self.pretrained.decode(ids, skip_special_tokens=True, **options).strip()

    def _load(self, source: str) -> ModelFamily:
        """Load transformers' tokenizer, and return the description of its model."""
        model = ModelFamily.read(source, _KEY)
        named = read_settings(source, _CONFIG, _KEY).get("tokenizer_class") or model.config.get("tokenizer_class")
        classes = model.tokenizer_classes or family_of_tokenizer(named).tokenizer_classes
        tokenizer = load_pretrained(classes.get(named or next(iter(classes), ""), "AutoTokenizer"), source, _KEY)
        if not model.model_types:  # an unknown model, or a folder with the tokenizer alone
            model = family_of_tokenizer(type(tokenizer).__name__)(source, model.config)
        self.pretrained, self.family, language = tokenizer, type(model), self.normalizer.language
        if (target := tokenizer.init_kwargs.get("target_lang")) and language:
            # Only a code as long as the model's can be a new language. Another may be an alias of one that it has.
            may_be_new = len(language) == len(target) and not any(code.startswith(language) for code in tokenizer.vocab)
            if (code := vocabulary_of(language, tokenizer.vocab)) not in (None, target):
                tokenizer.set_target_lang(code)
            elif code is None and may_be_new and self._max_unknown_letters is not None:
                self._is_new_language = True
            elif code is None:
                raise ConfigError(
                    f"{source} has no vocabulary for tokenizer.language={language}.{suggest(language, tokenizer.vocab)}"
                    f" Its codes are like {target!r}."
                )
        self.target_language = tokenizer.init_kwargs.get("target_lang")
        # After a change of vocabulary, transformers still counts some tokens of the one before.
        self._has_chosen = bool(target and language)
        self.pad_id, self.unk_id = tokenizer.pad_token_id, tokenizer.unk_token_id
        self.eos_id = tokenizer.eos_token_id if tokenizer.encode("a")[-1] == tokenizer.eos_token_id else None
        self.blank_id = self.pad_id if model.is_ctc and not tokenizer.num_special_tokens_to_add() else None
        if self.unk_id == self.eos_id:
            self.unk_id = None
        roles = ("pad_token", "bos_token", "eos_token", "cls_token", "sep_token", "mask_token")
        self._controls = [str(token) for role, token in tokenizer.special_tokens_map.items() if role in roles]
        return model


def _settings(tokenizer: HuggingFaceTokenizer) -> dict[str, Any]:
    """Return the state without the files. The prompt's settings are under the family's first model type."""
    prompts = tokenizer.prompt_format and tokenizer.prompt_format.state()
    return Tokenizer.state(tokenizer) | ({tokenizer.family.model_types[0]: prompts} if prompts else {})
