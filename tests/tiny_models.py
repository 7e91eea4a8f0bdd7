"""Small random models, saved as Hugging Face folders. Their processors are of transformers' own classes."""

import json
import os
import string

import pytest
import sentencepiece
import torch

from helpers import _words


def downloaded(kind, name, **options):
    import transformers

    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except OSError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} cannot be downloaded: {error}")


def write_whisper(folder, places=32, bins=80):
    import transformers

    downloaded("AutoTokenizer", "openai/whisper-tiny").save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = transformers.WhisperConfig(
        d_model=8,
        num_mel_bins=bins,
        max_target_positions=places,
        decoder_start_token_id=50258,
        init_std=0.5,  # so that what it says depends on what it hears
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return folder


def numbered(tokens):
    return {token: number for number, token in enumerate([*tokens, "|", "[UNK]", "[PAD]"])}


def ctc_tokenizer(folder, vocabulary, **options):
    from transformers import Wav2Vec2CTCTokenizer

    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    own = Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), unk_token="[UNK]", pad_token="[PAD]", **options)
    own.save_pretrained(folder)
    return own


def write_wav2vec2(folder, vocab_size, kind="Wav2Vec2", **settings):
    import transformers

    config = getattr(transformers, f"{kind}Config")(
        vocab_size=vocab_size,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        conv_dim=(8, 8),
        conv_stride=(20, 16),
        conv_kernel=(20, 16),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=1,
        **settings,
    )
    torch.manual_seed(0)
    (model := getattr(transformers, f"{kind}ForCTC")(config)).save_pretrained(folder)
    return model


def write_family(folder, family):
    """Save a model of one of `FAMILIES`, with its feature extractor and a tokenizer that covers the demo's words."""
    import transformers

    folder.mkdir()
    torch.manual_seed(0)
    extractor, settings = FAMILIES[family](transformers, folder)
    getattr(transformers, f"{extractor}FeatureExtractor")(**settings).save_pretrained(folder)
    return folder


def _on_samples(kind, vocabulary=None, **settings):
    def write(transformers, folder):
        own = {"target_lang": "eng"} if vocabulary else {}
        tokenizer = ctc_tokenizer(folder, vocabulary or numbered(string.ascii_uppercase), **own)
        write_wav2vec2(folder, tokenizer.vocab_size, kind, pad_token_id=tokenizer.pad_token_id, **settings)
        return "Wav2Vec2", {"return_attention_mask": settings.get("feat_extract_norm") == "layer"}

    return write


def _subwords(specials):
    import tokenizers

    model = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    model.pre_tokenizer, model.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    model.train_from_iterator(_texts(), tokenizers.trainers.BpeTrainer(special_tokens=specials, show_progress=False))
    return model


def _texts():
    return [word.lower() for word in sorted(next(iter(_words().values())))]


def _parakeet(transformers, folder):
    own = transformers.ParakeetTokenizer(tokenizer_object=_subwords(["<unk>"]), unk_token="<unk>", pad_token="<pad>")
    own.save_pretrained(folder)
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "initializer_range": 0.3}
    encoder = _BLOCK | heads | {"num_mel_bins": 16, "subsampling_conv_channels": 4}
    config = transformers.ParakeetCTCConfig(vocab_size=len(own), pad_token_id=own.pad_token_id, encoder_config=encoder)
    transformers.ParakeetForCTC(config).save_pretrained(folder)
    return "Parakeet", {"feature_size": 16}


def _w2v_bert(transformers, folder):
    """As it is published: without an output layer and a tokenizer."""
    config = transformers.Wav2Vec2BertConfig(**_BLOCK, num_attention_heads=1, feature_projection_input_dim=32)
    transformers.Wav2Vec2BertModel(config).save_pretrained(folder)
    return "SeamlessM4T", {"feature_size": 16, "num_mel_bins": 16, "padding_value": 1}


def _moonshine(transformers, folder):
    """As in the published one, the tokenizer names no eos and adds none."""
    own = transformers.PreTrainedTokenizerFast(tokenizer_object=_subwords(["<unk>", "<s>", "</s>"]), unk_token="<unk>")
    own.save_pretrained(folder)
    sizes = {f"{stack}_num_{name}": 1 for stack in _STACKS for name in ("hidden_layers", "attention_heads")}
    config = transformers.MoonshineConfig(
        vocab_size=len(own), hidden_size=20, intermediate_size=8, max_position_embeddings=16, pad_token_id=2, **sizes
    )
    config.initializer_range = 0.3
    transformers.MoonshineForConditionalGeneration(config).save_pretrained(folder)
    return "Wav2Vec2", {"do_normalize": False, "return_attention_mask": True}


def _speech2text(transformers, folder):
    """Its decoder starts from the eos."""
    ids = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
    with (pieces := folder / "sentencepiece.bpe.model").open("wb") as file:
        options = {"model_type": "bpe", "vocab_size": 70, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(_texts()), model_writer=file, **options, **ids)
    model = sentencepiece.SentencePieceProcessor(str(pieces))
    (folder / "vocab.json").write_text(json.dumps({model.id_to_piece(n): n for n in range(len(model))}))
    transformers.Speech2TextTokenizer(str(folder / "vocab.json"), str(pieces)).save_pretrained(folder)
    sizes = {f"{stack}_{name}": n for stack in _STACKS for name, n in (("layers", 1), ("attention_heads", 1))}
    sizes |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "conv_channels": 8, "input_feat_per_channel": 16}
    config = transformers.Speech2TextConfig(
        vocab_size=len(model), d_model=16, max_target_positions=16, init_std=0.5, scale_embedding=False, **sizes
    )
    transformers.Speech2TextForConditionalGeneration(config).save_pretrained(folder)
    return "Speech2Text", {"feature_size": 16, "num_mel_bins": 16}


def _whisper(transformers, folder):
    write_whisper(folder, bins=16)
    return "Whisper", {"feature_size": 16}


_BLOCK, _STACKS = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 8}, ("encoder", "decoder")
_LAYER_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
FAMILIES = {
    "wav2vec2": _on_samples("Wav2Vec2"),
    "hubert": _on_samples("Hubert", **_LAYER_NORM),
    "wavlm": _on_samples("WavLM", **_LAYER_NORM),
    "mms": _on_samples("Wav2Vec2", {"eng": numbered(string.ascii_lowercase)}, adapter_attn_dim=2, **_LAYER_NORM),
    "conformer": _on_samples("Wav2Vec2Conformer", feat_extract_norm="layer", position_embeddings_type="rotary"),
    "parakeet": _parakeet,
    "w2v-bert": _w2v_bert,
    "whisper": _whisper,
    "moonshine": _moonshine,
    "speech2text": _speech2text,
}
