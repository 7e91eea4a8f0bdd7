"""Stereo image pairs."""
