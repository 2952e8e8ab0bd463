"""The errors that estimand raises about data and estimates."""


class DataError(ValueError):
    """The data cannot be used as given. `row` is the offending row's index, where one row is at fault."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class NeedsMemoryError(DataError):
    """The rows are in scanned files or on Dask, and what was asked for needs them all in memory at once."""


class EstimationError(RuntimeError):
    """The search for an estimate did not converge."""


class NoEstimateError(EstimationError):
    """The likelihood has no regular maximum, so there is no estimate to find."""


class UndefinedError(NoEstimateError, ValueError):
    """The quantity that was asked for is not a number at the estimates."""


class NotSavedError(DataError, AttributeError):
    """A loaded result was asked for something that its file does not hold."""


def needs_data(what: str) -> NotSavedError:
    return NotSavedError(f"{what} needs the data, which a saved file does not hold; use es.load(path, data=...)")
