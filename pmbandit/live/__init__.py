"""Experiments that many processes run on one database.

Only ``fitting`` and ``setup`` load PyMC, and they are imported when they are first needed.
"""
