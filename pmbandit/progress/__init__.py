"""One line that says what a long call is doing, in a terminal or a notebook."""

from pmbandit.progress.activities import Activity, announced, paused, progress_bar

__all__ = ["Activity", "announced", "paused", "progress_bar"]
