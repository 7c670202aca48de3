"""The ways in which a job fails. Messages are short, and written for the user."""


class Plant2cError(Exception):
    exit_status = 1


class InputError(Plant2cError, ValueError):
    """A file, an option or an array cannot be used."""

    exit_status = 2


class CheckError(Plant2cError):
    """The input was fine, but the result did not pass a check."""


class LinkError(CheckError):
    """A board could not be reached, or is not the export's. That says nothing of the model."""
