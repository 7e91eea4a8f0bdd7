import json
import pickle
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import ctc_tokenizer, numbered

import asrdata
from asrdata import ConfigError, DataError, text
from asrdata.text.saved import to_saved
from asrdata.text.tokenizer import AdaptedTokenizer
from helpers import load_files, read_jsonl, write_jsonl, write_manifest

V2 = Path(__file__).parent / "frozen/tokenizers-v2"
SENTENCES = ["THE ﬁRST CAFÉ", "HELLO THERE WORLD", "½ OF THE WORLD", "IT'S THE END"]


@pytest.mark.parametrize(
    "kind, file, sentence, ids, size",
    [
        ("character", "character.vocab", "SPEECH LAB!", [22, 19, 8, 8, 6, 11, 3, 15, 4, 5, 2, 1], 31),
        ("word", "word.vocab", "SPEECH LAB IS GREAT !!!", [3, 4, 5, 6, 2, 1], 7),
        ("subword", "subword-460.model", "SPEECH LAB IS GREAT", [2432, 1694, 91, 313, 1], 5000),
    ],
)
def test_users_files_keep_their_ids(shared, kind, file, sentence, ids, size):
    data = asrdata.load(f"tokenizer={kind}", {"tokenizer.path": shared / "formats/vocab" / file})
    assert (data.tokenizer.encode(sentence), data.vocab_size) == (ids, size)
    assert data.tokenizer.decode([*ids, 5]) == sentence.replace("!!!", "!").replace("!", "<unk>")


@pytest.mark.parametrize("content", [b" \nA\nB", b"\xef\xbb\xbf \r\nA\r\nB\r\n", b" \n\nA \nB\n\n", b"   \nA  \nB  \n"])
def test_vocabulary_files_as_people_save_them(tmp_path, content):
    (tmp_path / "v").write_bytes(content)
    assert text.CharacterTokenizer(path=tmp_path / "v").encode("A B") == [4, 3, 5, 1]


@pytest.mark.parametrize(
    "content, cause", [(b"A\nB\nA", "v:3.*line 1"), (b"A\nB 7", "v:2"), (b"A\n\xe9", "v:2.*UTF-8"), (b"", "no tokens")]
)
def test_bad_vocabulary_files(tmp_path, content, cause):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        text.WordTokenizer(path=tmp_path / "v")


@pytest.mark.parametrize(
    "tokenizer",
    [
        text.CharacterTokenizer(),
        text.WordTokenizer(),
        text.SubwordTokenizer(),
        text.SubwordTokenizer(model_type="unigram"),
    ],
)
def test_learned_tokenizers_keep_the_text_and_survive_saving(tmp_path, tokenizer):
    tokenizer.learn(SENTENCES)
    (tmp_path / "t.json").write_text(json.dumps(to_saved(tokenizer)))
    for copy in (tokenizer, asrdata.load_tokenizer(tmp_path / "t.json"), pickle.loads(pickle.dumps(tokenizer))):
        for sentence in SENTENCES:
            assert copy.encode(sentence) == tokenizer.encode(sentence)
            assert copy.decode(copy.encode(sentence)) == sentence
        assert copy.unk_id in copy.encode("THE Ω") and copy.eos_id not in copy.encode("<eos> </s>")[:-1]


def test_a_ctc_path_collapses_before_blanks_go():
    tokenizer = text.CharacterTokenizer()
    tokenizer.learn(["AB"])
    assert tokenizer.decode([4, 4, 0, 4, 5, 5, 0], collapse_repeats=True) == "AAB"


def test_vocabulary_sizes():
    words = text.WordTokenizer(vocab_size=5)
    words.learn(SENTENCES)
    assert (words.vocab_size, words.encode("THE WORLD END")) == (5, [3, 4, 2, 1])
    with pytest.raises(ConfigError, match="vocab_size=8.*at least"):
        text.SubwordTokenizer(vocab_size=8).learn(SENTENCES)


def test_subwords_learned_from_a_sample_cover_every_character(monkeypatch):
    monkeypatch.setattr("asrdata.text.subword.MAX_TRAINING_CHARACTERS", 100)
    tokenizer = text.SubwordTokenizer()
    tokenizer.learn(["PLAIN TEXT", "RARE Ω", *["PLAIN TEXT"] * 200])
    assert tokenizer.decode(tokenizer.encode("RARE Ω")) == "RARE Ω"


def test_a_foreign_sentencepiece_model_is_refused_by_name(tmp_path):
    prefix = str(tmp_path / "foreign")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_prefix=prefix, vocab_size=40, minloglevel=2, hard_vocab_limit=False
    )
    with pytest.raises(DataError, match="foreign.model has pad_id=-1, eos_id=2 and unk_id=0"):
        text.SubwordTokenizer(path=f"{prefix}.model")
    with pytest.raises(DataError, match="foreign.vocab is not a SentencePiece model"):
        text.SubwordTokenizer(path=f"{prefix}.vocab")


def test_the_normaliser():
    assert text.Normalizer()(" Cafe\u0301,\t½\u00a0x ") == "Café, ½ x"
    assert (
        text.Normalizer(case="upper", strip_punctuation=True)("“It’s well-known,” 'he' said.")
        == "IT'S WELL KNOWN HE SAID"
    )


@given(st.text(max_size=30))
def test_learned_characters_round_trip(sentence):
    tokenizer = text.CharacterTokenizer()
    tokenizer.learn([sentence])
    assert tokenizer.decode(tokenizer.encode(sentence)) == tokenizer.normalize(sentence)


@pytest.mark.parametrize("space", ["\u00a0", "\u3000", "\t", "\x1f", "\u2028"], ids=ascii)
def test_white_space_in_a_vocabulary_has_its_own_id(tmp_path, space):
    (tmp_path / "v").write_text(f" \nA\n{space}\nB\n\u2009\n", encoding="utf-8")
    tokenizer = text.CharacterTokenizer(path=tmp_path / "v")
    assert (tokenizer.encode("A B"), tokenizer.vocab_size) == ([4, 3, 6, 1], 8)


@pytest.mark.parametrize(
    "kind, content",
    [(text.CharacterTokenizer, "A\n\nB"), (text.DictionaryTokenizer, "$\n\na"), (text.WordTokenizer, "A\n \nB")],
)
def test_a_line_that_may_have_been_the_space_is_refused(tmp_path, kind, content):
    (tmp_path / "v").write_text(content)
    with pytest.raises(DataError, match="v:2"):
        kind(path=tmp_path / "v")


@pytest.mark.parametrize("language", ["tr", "TR", "tr-TR", "az_az", "Turkish"])
def test_case_follows_the_language(language):
    assert text.Normalizer(case="lower", language=language)("İzmir I\u0307zmir ILIK") == "izmir izmir ılık"
    assert text.Normalizer(case="upper", language=language)("izmir ılık") == "İZMİR ILIK"
    assert text.Normalizer(case="lower", language="en")("IT IS") == "it is"


@pytest.mark.parametrize(
    "written, plain",
    [
        ("Ինչո՞ւ ես։", "Ինչու ես"),
        ('ג׳ירפה, סנדוויץ׳ צה"ל.', "ג׳ירפה סנדוויץ׳ צה״ל"),
        ("Col·lecció · nova", "Col·lecció nova"),
        ("马克·吐温", "马克 吐温"),
        ("‘o‘zbek’ ọ̀'un", "o'zbek ọ̀'un"),
        ("ό,τι θες,ναι", "ό,τι θες ναι"),
        ("किताब। a_b c:d", "किताब a b c d"),
    ],
)
def test_stripping_punctuation_never_splits_a_word(written, plain):
    assert text.Normalizer(strip_punctuation=True)(written) == plain


@given(st.text("iIİı\u0307 l·'’,[]<>א׳\"", max_size=12), st.sampled_from(["keep", "lower", "upper"]), st.booleans())
def test_normalising_twice_changes_nothing(sentence, case, keep_tags):
    normalizer = text.Normalizer(case=case, strip_punctuation=True, language="tr", keep_tags=keep_tags)
    assert normalizer(normalizer(sentence)) == normalizer(sentence)


@pytest.mark.parametrize("kind", ["Character", "Word", "Subword", "CharacterSlot", "WordSlot", "SubwordSlot"])
def test_a_tag_is_one_label(kind):
    tokenizer = getattr(text, f"{kind}Tokenizer")(keep_tags=True, case="upper", strip_punctuation=True)
    tokenizer.learn(["yes <unk> maybe[noise], no {breath} <pad>"])
    assert [len(tokenizer.encode(tag)) for tag in ("[noise]", "{breath}")] == [2, 2]
    assert [tokenizer.encode(tag) for tag in ("<unk>", "[new]", "<pad>")] == [[2, 1]] * 3
    assert tokenizer.decode(tokenizer.encode("no [noise] <unk> yes.")) == "NO [noise] <unk> YES"
    assert tokenizer.unknown_in("yes [new]") == ["[new]"]


@pytest.mark.parametrize("name, expected", json.loads((V2 / "expected.json").read_text()).items())
def test_tokenizers_of_the_second_format(name, expected):
    tokenizer = asrdata.load_tokenizer(V2 / f"{name}.json")
    assert [tokenizer.encode("Irmak [noise] akar"), tokenizer.fingerprint()] == expected
    assert to_saved(tokenizer)["version"] == 2


class Letters:
    """Has an eos, and appends it only if told to."""

    vocab_size, pad_id, blank_id, eos_id = 28, 0, 0, 1

    def __init__(self, appends=False):
        self.appends = appends

    def encode(self, sentence):
        return [ord(letter) - ord("a") + 2 for letter in sentence] + [self.eos_id] * self.appends

    def decode(self, ids):
        return "".join(chr(number - 2 + ord("a")) for number in ids)


@pytest.mark.parametrize("appends", [False, True])
def test_a_users_tokenizer_keeps_its_last_label(appends, tmp_path):
    rows = read_jsonl(path := write_manifest(tmp_path, "train", 1))
    write_jsonl(path, [rows[0] | {"text": "abc"}])
    (batch,) = asrdata.load("corpus=manifest", f"corpus.train=[{path}]", tokenizer=Letters(appends)).train_dataloader()
    assert batch.to_deepspeech().labels == [[2, 3, 4]]
    assert AdaptedTokenizer(Letters(appends)).appends_eos == appends


def test_a_ctc_models_ids_are_its_own(tmp_path):
    own = ctc_tokenizer(tmp_path, numbered(["a", "b", "t", "tʰ", "[noise]"]))
    tokenizer = text.HuggingFaceTokenizer(path=tmp_path)
    for sentence in ("tʰab at", "a [UNK] b", "b [noise] ta?"):
        assert tokenizer.encode(sentence) == own(sentence).input_ids
    assert tokenizer.blank_id not in tokenizer.encode("a [PAD] b")
    assert text.HuggingFaceTokenizer(path=tmp_path, keep_tags=True).encode("[cough]") == [own.unk_token_id]


def test_the_language_chooses_among_a_models_vocabularies(tmp_path):
    own = ctc_tokenizer(tmp_path, {"eng": numbered("ab"), "fra": numbered("éçba")}, target_lang="eng")
    own.set_target_lang("fra")
    tokenizer = text.HuggingFaceTokenizer(path=tmp_path, language="fra")
    (tmp_path / "saved.json").write_text(json.dumps(to_saved(tokenizer)))
    for copy in (tokenizer, asrdata.load_tokenizer(tmp_path / "saved.json")):
        assert copy.encode("ça bé") == own("ça bé").input_ids == [1, 3, 4, 2, 0]
        assert (copy.blank_id, copy.fingerprint()) == (6, tokenizer.fingerprint())
    assert text.HuggingFaceTokenizer(path=tmp_path, language="fr-CA").target_language == "fra"
    with pytest.raises(ConfigError, match="language=frau. Did you mean 'fra'"):
        text.HuggingFaceTokenizer(path=tmp_path, language="frau")
    with pytest.raises(DataError, match="Set tokenizer.language=eng"):
        tokenizer.styled(text.Style(language="eng")).encode("ab")


def test_the_summary_names_the_commonest_unknown_characters(tmp_path):
    rows = read_jsonl(train := write_manifest(tmp_path, "train", 2))
    dev = write_jsonl(tmp_path / "dev.jsonl", [rows[0] | {"text": "Ñ É É"}])
    facts = load_files(train, dev=dev).pipeline.builder.facts(["train", "dev"])
    assert facts["commonest unknown"] == "'É', 'Ñ'"


def test_a_rows_language_decides_its_case_and_a_change_of_it_is_noticed(tmp_path):
    path = write_manifest(tmp_path, "train", 2)
    rows = [row | {"text": "IRMAK"} for row in read_jsonl(path)]
    for languages, expected in (("tr", "en"), ["ırmak", "irmak"]), (("en", "tr"), ["irmak", "ırmak"]):
        write_jsonl(path, [row | {"locale": language} for row, language in zip(rows, languages, strict=True)])
        data = load_files(path, "tokenizer.case=lower")
        (batch,) = data.train_dataloader()
        order = [batch.ids.index(name) for name in ("train0", "train1")]
        assert [batch.texts[row] for row in order] == expected
        assert [data.tokenizer.decode(batch.tokens[row]) for row in order] == expected


@pytest.mark.parametrize("more", [[], ["batching.pack=true", "batching.pack_seconds=20"], ["data=text"]])
def test_each_corpus_in_a_mix_has_its_own_case_and_punctuation(tmp_path, more):
    for name, sentence in {"loud": "HELLO, THERE", "soft": "Good day!"}.items():
        rows = read_jsonl(path := write_manifest(tmp_path, name, 2))
        write_jsonl(path, [row | {"text": sentence} for row in rows])
    mix = ["corpus=mix", "corpus.train=[loud/loud.jsonl,soft/soft.jsonl]", *more]
    mix += [f"+corpus.parts.{name}={{kind:manifest,root:{tmp_path}}}" for name in ("loud", "soft")]

    def words(*overrides):
        data = asrdata.load(*mix, *overrides)
        return {
            w for batch in data.train_dataloader() for row in batch.tokens for w in data.tokenizer.decode(row).split()
        }

    assert words() == {"hello,", "there", "good", "day!"}
    own = ["+corpus.parts.loud.case=lower", "+corpus.parts.loud.strip_punctuation=true"]
    assert words(*own) == {"hello", "there", "Good", "day!"}
    assert words("tokenizer.case=lower", "+corpus.parts.soft.case=keep") == {"hello,", "there", "Good", "day!"}
    with pytest.raises(ConfigError, match="corpus.parts.loud.case"):
        words("+corpus.parts.loud.case=small")
