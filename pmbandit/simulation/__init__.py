"""Environments, the runner, regret bounds and test beds."""
