# A Ray cluster, or a private Ray on this machine. It needs the extra ray.
_target_: asrdata.runtime.ray_engine.RayEngine
address: null # auto or HOST:PORT, to join that cluster; null starts Ray here
