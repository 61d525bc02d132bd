"""Comparing backends, calibration and off-policy evaluation."""

PLAIN_GIBBS = "gibbs-plain"
EXACT = "conjugate", "sun"
COMPARED = *EXACT, "smc", "nuts", "ep", "gibbs", PLAIN_GIBBS
"""The default rows of ``compare_backends``. They stand here so that ``--help`` loads no PyMC."""
