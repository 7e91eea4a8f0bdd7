"""A recipe whose memory is known: each padded second takes 40 MB. With LIMIT_MB, the process has only so much left."""

import os
import resource
from pathlib import Path

import torch

from asrdata.core.machine import kernel_figure
from asrdata.recipes.ctc import Ctc


def limit_memory(megabytes):
    most = kernel_figure(Path("/proc/self/status"), "VmSize") + megabytes * 10**6
    resource.setrlimit(resource.RLIMIT_AS, (most, resource.getrlimit(resource.RLIMIT_AS)[1]))


class Hungry(Ctc):
    def setup(self, stage):
        if stage == "fit":
            limit_memory(int(os.environ["LIMIT_MB"].split()[self.global_rank]))

    def on_train_end(self):
        """Freed tensors must go back to the system, even from below one that stays, or the heap would keep growing."""
        torch.empty(8_000_000, dtype=torch.uint8)  # glibc learns from this to keep smaller blocks in its heap
        before = kernel_figure(Path("/proc/self/status"), "VmData")
        self.kept = [torch.empty(1_000_000, dtype=torch.uint8) for _ in range(300)][-1]
        assert kernel_figure(Path("/proc/self/status"), "VmData") - before < 50e6

    def loss(self, batch):
        held = torch.empty(len(batch.ids), batch.features.shape[1], 400_000, dtype=torch.uint8)
        return super().loss(batch) + 0 * len(held)
