"""The one error that is the user's to mend."""

import sys
from types import TracebackType


class InputError(Exception):
    """A file or a setting cannot be used. The message names it and the cause, and is shown without a traceback."""


def root_input_error(error: BaseException | None) -> InputError | None:
    """The `InputError` behind the layers that MONAI's config parser wraps around it."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


def report_briefly() -> None:
    """Make an uncaught `InputError` end the program with its message alone."""

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if cause := root_input_error(error):
            print(f"error: {cause}", file=sys.stderr)
        else:
            sys.__excepthook__(kind, error, trace)

    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = hook
