"""From Hydra overrides to plain values, and from plain values to objects."""
