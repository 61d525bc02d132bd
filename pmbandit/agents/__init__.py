"""Decision rules behind one interface. Only the Bayesian ones load PyMC."""

from pmbandit.progress.compiling import announce_compilations

announce_compilations()
