"""Exact draws from the probit posterior, and the two distributions behind them."""

from pmbandit.backends.sun.backend import SUN
from pmbandit.backends.sun.skew_normal import UnifiedSkewNormal
from pmbandit.backends.sun.truncated_normal import TruncatedMultivariateNormal

__all__ = ["SUN", "TruncatedMultivariateNormal", "UnifiedSkewNormal"]
