"""The errors and warnings that pmbandit adds to the built-in ones."""


class UnsupportedModel(ValueError):
    """A model breaks the contract, or a backend cannot serve it."""


class SamplingBudgetExceeded(RuntimeError):
    """An exact sampler would need more work than its budget allows."""


class SampleCollapsed(RuntimeError):
    """SMC could not keep its particles varied, or under ``auto`` no sampler passed its checks."""


class NoAdmissibleArm(RuntimeError):
    """No available arm meets the model's constraint with the probability ``min_admissible``."""

    rows: tuple[int, ...] = ()
    """For a DataFrame of visitors, the positions of those who are left without an arm."""

    @property
    def row(self) -> int | None:
        """The first of ``rows``, which the message names."""
        return self.rows[0] if self.rows else None


class UnknownUnit(ValueError, LookupError):
    """A reward was recorded for a unit that the experiment has not assigned."""


class SamplingWarning(UserWarning):
    """A Markov chain diverged or mixed poorly, so its draws may be biased."""


def interrupt_behind(error: SystemError) -> BaseException:
    """The Ctrl-C that Numba reports as a ``SystemError`` when it ends a kernel, or the error."""
    cause: BaseException | None = error
    while isinstance(cause, SystemError):
        cause = cause.__cause__ or cause.__context__
    return cause if isinstance(cause, KeyboardInterrupt | SystemExit) else error
