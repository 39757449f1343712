"""Failures of a peer program as a whole."""

from gpudds.runtime.errors import GpuddsError


class SuperstepError(GpuddsError):
    """The peers disagree on their barriers, or one asks another for something that it cannot give."""


class CheckpointError(GpuddsError):
    """A checkpoint belongs to another run, is damaged, or cannot be written."""
