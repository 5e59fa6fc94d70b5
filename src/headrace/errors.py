"""Every error that Headrace raises on purpose."""


class HeadraceError(Exception):
    """The base of all errors raised on purpose. The message names the cause and the remedy."""


class UsageError(HeadraceError, ValueError):
    """An argument or setting cannot be used."""


class ModelError(HeadraceError):
    """A model cannot be read, built or run."""


class DeviceError(HeadraceError):
    """There is no usable OpenCL device, or the one in use has failed."""


class SourceError(HeadraceError):
    """A video source cannot be read."""


class PipelineError(HeadraceError):
    """A stage failed and ended the pipeline."""
