"""Errors that a user can act on."""


class DepthContrastError(Exception):
    """Base of every error that names a cause the caller can fix."""


class InputError(DepthContrastError, ValueError):
    """A cloud, batch or option cannot be used as given."""


class ReadError(DepthContrastError):
    """A scan file is missing, damaged, ambiguous or too large."""


class ModelError(DepthContrastError):
    """A model cannot be found, or its files are not valid."""


class DownloadError(ModelError):
    """Weights could not be fetched."""


class ExportError(DepthContrastError):
    """The target framework cannot hold these weights faithfully."""
