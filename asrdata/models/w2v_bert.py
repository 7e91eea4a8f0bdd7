"""w2v-BERT: a conformer on pairs of filterbank frames. The published one has no output layer."""

from asrdata.features import W2vBert
from asrdata.models.ctc import CtcFamily
from asrdata.models.family import require_processor


class W2vBertFamily(CtcFamily):
    title = "w2v-BERT"
    model_types = ("wav2vec2-bert",)
    example = "facebook/w2v-bert-2.0"
    processor_class = "SeamlessM4TFeatureExtractor"
    min_frames = 12  # the model's own time masks need ten

    @property
    def extractor(self) -> W2vBert:
        require_processor(self, sampling_rate=16000, stride=W2vBert.stacked_frames)
        return W2vBert(num_bins=self.config.get("feature_projection_input_dim", 160) // W2vBert.stacked_frames)
