"""The tests start over a hundred processes that import torch. This takes a second or two off each."""

import atexit
import gc
import sys

gc.set_threshold(50_000)
atexit.register(lambda: "triton" in sys.modules or gc.freeze())  # which would report frozen objects as leaks
