"""The producers that are open, so that closing a client or ending the program loses no entry."""

import atexit
import logging

from . import _native
from ._errors import Error, ForkError

unclosed: dict[_native.Producer, _native.Client] = {}


@atexit.register
def _drain_all() -> None:
    for producer in list(unclosed):
        try:
            producer.drain().wait()
        except ForkError:
            pass  # Its entries are the parent's to send.
        except Error as error:
            logging.getLogger("milonga").error("a producer that was left open failed: %s", error)
