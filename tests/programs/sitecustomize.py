"""The tests start over a hundred processes that import torch. This takes a second or two off each."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
