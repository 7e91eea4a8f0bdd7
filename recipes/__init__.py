"""Small reference LightningModules, installed as `asrdata.recipes`. They prove the data, and set no records."""
