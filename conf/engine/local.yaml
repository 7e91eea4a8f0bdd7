# Worker processes on this machine's cores or GPUs.
_target_: asrdata.core.local.LocalEngine
