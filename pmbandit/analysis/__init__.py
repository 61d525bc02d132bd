"""Comparing backends, calibration and off-policy evaluation."""
