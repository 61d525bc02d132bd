"""Verdicts and reports, for readers who know no statistics."""
