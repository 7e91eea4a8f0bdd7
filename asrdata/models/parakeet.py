"""Parakeet's CTC models: a FastConformer on log-mel features, with an output of subwords every 80 ms."""

from typing import Any

from asrdata.features import Parakeet
from asrdata.models.ctc import CtcFamily
from asrdata.models.family import require_processor


class ParakeetFamily(CtcFamily):
    title = "Parakeet CTC"
    model_types = ("parakeet_ctc",)
    example = "nvidia/parakeet-ctc-0.6b"
    tokenizer_classes = dict.fromkeys(("ParakeetTokenizer", "ParakeetTokenizerFast"), "ParakeetTokenizer")
    processor_class = "ParakeetFeatureExtractor"
    head_name = "ctc_head"
    learned_tokenizer = "subword"  # speech has more characters than this model has outputs

    @property
    def extractor(self) -> Parakeet:
        require_processor(self, sampling_rate=16000, hop_length=160, win_length=400, n_fft=512, preemphasis=0.97)
        return Parakeet(num_bins=self.config.get("encoder_config", {}).get("num_mel_bins", Parakeet.num_bins))

    @property
    def stride(self) -> int:
        return self.config.get("encoder_config", {}).get("subsampling_factor", 8)

    def output_lengths(self, model: Any, lengths: Any) -> Any:
        return model._get_subsampling_output_length(lengths).long()
