"""The exceptions. The native module raises them by name."""

from collections.abc import Sequence


class Error(Exception):
    """The base of this package's exceptions. Its subclass says whether the call was done."""


class NotDoneError(Error):
    """The call had no effect and never will, so it is safe to make again."""


class OutcomeUnknownError(Error):
    """The write was sent, and may have been done or yet be. Settle it before making it again."""

    id: str | None = None
    """What `Client.settle` takes, in any process. A write that is safe to repeat has none."""


class BatchError(Error):
    """Some entries of `Client.append_many` failed, and some were or may have been appended."""

    results: Sequence[int | Error] = ()
    """Each entry's offset, or its own exception."""


class LockLostError(Error):
    """The lock may have passed to another while its block ran. The block's work is not undone."""


class UnavailableError(NotDoneError):
    """The cluster did not answer within the client's timeout, or takes no writes just now."""


class FullError(NotDoneError):
    """The log has no room for it, or for another stream."""


class DeniedError(NotDoneError):
    """The credentials are unusable or do not allow it, or the client is read-only."""


class ConflictError(NotDoneError):
    """Something that the transaction read has changed."""


class ConditionFailedError(NotDoneError):
    """The stream's last entry is not the one that was expected."""

    last: int | None = None
    """The offset of its last entry, or `None` if it has none."""


class TrimmedError(NotDoneError):
    """A trim has overtaken the reader, the consumer or the condition."""

    below: int = 0
    """The first offset that was kept."""


class MovedError(NotDoneError):
    """Another worker, or a reset, has moved the consumer."""


class ForgottenError(NotDoneError):
    """The object's history does not reach back that far."""


class ClaimLostError(NotDoneError):
    """The claim on the message ran out, so it is delivered again."""


class NotFoundError(NotDoneError, LookupError):
    """There is no such object, consumer or dead letter, or it has been deleted."""


class TimedOutError(NotDoneError, TimeoutError):
    """What the call waited for did not come within its own `timeout`."""


class InvalidError(NotDoneError, ValueError):
    """An argument is out of bounds, or names an object of another kind."""


class EncodeError(InvalidError, TypeError):
    """The key or the value cannot be stored, or the object has keys of another type."""


class DecodeError(NotDoneError, ValueError):
    """What is stored has no form in Python."""


class ClosedError(NotDoneError):
    """The client or the producer is closed, or the transaction or the delivery has ended."""


class ForkError(NotDoneError, RuntimeError):
    """This was made before a fork. The child must connect for itself."""
