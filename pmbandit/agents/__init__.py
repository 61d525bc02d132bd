"""Decision rules behind one interface. Only the Bayesian ones load PyMC."""
