"""Proposing funny edits of a headline, safely and grammatically. Start at suggester.py."""
