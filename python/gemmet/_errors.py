"""The C++ library's exceptions."""


class Error(Exception):
    """The base of every exception that gemmet raises."""

    __module__ = "gemmet"


class InvalidArgument(Error, ValueError):
    """The call is wrong. The message starts with the argument's name, and nothing was written."""

    __module__ = "gemmet"


class Unsupported(Error, ValueError):
    """The call is well formed, but cannot run on this dtype or device, or at this moment."""

    __module__ = "gemmet"


class Unavailable(Error):
    """A device, driver or library is missing."""

    __module__ = "gemmet"


class OutOfMemory(Error, MemoryError):
    """Workspace could not be allocated. Later calls still work."""

    __module__ = "gemmet"


class VendorError(Error):
    """A vendor's library failed. The message gives its call, status and reason."""

    __module__ = "gemmet"


def is_of_earlier_call(error: Exception) -> bool:
    """Whether it tells of an index that was out of range on a GPU, and so must not be lost."""
    return type(error) is InvalidArgument and "out of range in an earlier" in str(error)
