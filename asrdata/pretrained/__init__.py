"""Running, tuning and saving a transformers model of any family, for the recipes and for transformers' Trainer."""
