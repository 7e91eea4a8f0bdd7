# Whisper's log-mel features, padded to 30 s.
_target_: asrdata.features.Whisper
normalize: none
