# Speech with transcripts.
_target_: asrdata.datamodules.SpeechDataModule
