"""Small random models, saved as Hugging Face folders. Whisper's has the real tokenizer, which is downloaded."""

import json
import os

import pytest
import torch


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


def write_wav2vec2(folder, vocab_size, **settings):
    import transformers

    config = transformers.Wav2Vec2Config(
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
    (model := transformers.Wav2Vec2ForCTC(config)).save_pretrained(folder)
    return model
