"""Readers of file formats. They know bytes and lines, and nothing of corpora, plans or batches."""
