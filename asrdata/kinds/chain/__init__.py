"""Kaldi's chain examples."""
