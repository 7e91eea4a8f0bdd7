"""A small convolutional speech encoder."""

import torch
from torch import Tensor, nn

SAMPLES_PER_FRAME = 160


class Encoder(nn.Module):
    """A strided convolution, then depthwise-separable residual blocks. Padding does not reach real frames.

    Waveforms first pass through a learned filterbank with one frame every `SAMPLES_PER_FRAME`.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        is_waveform: bool,
        width: int,
        layers: int,
        kernel: int,
        stride: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.filterbank = nn.Conv1d(inputs, 80, 401, SAMPLES_PER_FRAME, 200, bias=False) if is_waveform else None
        self.subsample = _Block(
            nn.Conv1d(80 if is_waveform else inputs, width, 2 * stride + 1, stride, stride), width, dropout
        )
        self.blocks = nn.ModuleList(
            _Block(nn.Sequential(_Depthwise(width, kernel), nn.Conv1d(width, width, 1)), width, dropout)
            for _ in range(layers)
        )
        self.output = nn.Linear(width, outputs)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, T, F) to logits of shape (B, T / stride, outputs), with their lengths."""
        frames = features.mT
        if self.filterbank is not None:
            frames, lengths = (100 * self.filterbank(frames).abs()).log1p(), -(-lengths // SAMPLES_PER_FRAME)
            frames = frames * _is_real(frames, lengths)
        frames, lengths = self.subsample(frames), -(-lengths // self.stride)
        is_real = _is_real(frames, lengths)
        for block in self.blocks:
            frames = frames + block(frames * is_real)
        return self.output(frames.mT), lengths


class _Block(nn.Module):
    def __init__(self, convolution: nn.Module, width: int, dropout: float) -> None:
        super().__init__()
        self.convolution, self.norm, self.dropout = convolution, nn.BatchNorm1d(width), nn.Dropout(dropout)

    def forward(self, frames: Tensor) -> Tensor:
        frames = self.convolution(frames)
        if frames.shape[0] * frames.shape[2] > 1 or not self.training:  # one frame has no variance
            frames = self.norm(frames)
        else:
            frames = frames * self.norm.weight[:, None] + self.norm.bias[:, None]
        return self.dropout(frames.relu())


class _Depthwise(nn.Conv1d):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__(width, width, kernel, padding=kernel // 2, groups=width, bias=False)


def _is_real(frames: Tensor, lengths: Tensor) -> Tensor:
    return (torch.arange(frames.shape[2], device=frames.device) < lengths[:, None])[:, None]
