"""What the environment says of SLURM and submitit."""

import os


def slurm_id() -> str:
    """The job as `scontrol` names it, or nothing outside SLURM."""
    if {"SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"} <= os.environ.keys():
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID", "")


def is_submitit() -> bool:
    return "SUBMITIT_FOLDER" in os.environ


def scheduled_id() -> str:
    """What every attempt of a requeued job shares, or nothing if no scheduler runs it."""
    return os.environ.get("SUBMITIT_LOCAL_JOB_ID") or slurm_id()


def is_requeued_by_slurm() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") not in ("", "0")
