"""wav2vec 2.0 and its kin, such as HuBERT, WavLM and MMS: CTC on samples."""

import math
from typing import Any

from asrdata.features import Extractor, FeaturePipeline, Waveform
from asrdata.models.ctc import CtcFamily

_WITH_PLAIN_POSITIONS = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")


class Wav2Vec2Family(CtcFamily):
    title = "wav2vec2, MMS, HuBERT, WavLM, wav2vec2-conformer, data2vec-audio, SEW, UniSpeech"
    model_types = (
        *("wav2vec2", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio"),
        *("sew", "sew-d", "unispeech", "unispeech-sat"),
    )
    tokenizer_classes = {name: name for name in ("Wav2Vec2CTCTokenizer", "Wav2Vec2PhonemeCTCTokenizer")}  # noqa: RUF012
    input_name = "input_values"
    processor_class = "Wav2Vec2FeatureExtractor"
    min_frames = 4000  # the model's own time masks need ten outputs
    new_head_learning_rate = 1e-4

    @property
    def extractor(self) -> Extractor:
        return Waveform(sample_rate=self.sample_rate)

    @property
    def normalize(self) -> str:
        return "utterance" if self.processor.get("do_normalize", True) else "none"

    @property
    def stride(self) -> int:
        return math.prod(self.config.get("conv_stride", [1])) * super().stride

    @property
    def takes_mask(self) -> bool:
        """Models with group normalisation were trained without an attention mask, and do worse with one."""
        return self.config.get("feat_extract_norm", "layer") == "layer"

    @property
    def ignores_padding(self) -> bool:
        return self.takes_mask and self.config["model_type"] in _WITH_PLAIN_POSITIONS and super().ignores_padding

    @property
    def frozen(self) -> str:
        """What gets no gradient: WavLM reads its attention's weights directly."""
        unused = {"wav2vec2-conformer": "|pos_conv_embed", "wavlm": r"|_proj\.lora_"}
        return super().frozen + unused.get(self.config["model_type"], "")

    def freeze(self, model: Any) -> None:
        model.freeze_feature_encoder()  # the convolutional front end, which then has no backward pass
        super().freeze(model)

    def unfit_features(self, features: FeaturePipeline, trains: bool) -> str | None:
        if self.processor and self.sample_rate != features.sample_rate:
            return f"takes {self.sample_rate} Hz audio. Set features.sample_rate={self.sample_rate}"
        # Training adapts a model to another scale, and group normalisation undoes any.
        if not trains and self.takes_mask and self.processor.get("do_normalize") and features.normalize != "utterance":
            return "takes normalised audio. Set features.normalize=utterance"
        return None
