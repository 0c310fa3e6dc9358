"""Ending a `with` block."""

from contextlib import suppress

from .. import _native
from .._errors import Error
from ._style import INTERRUPTS, wait

GRACE = 1.0


async def finish(call: _native.Call[object], error: BaseException | None) -> None:
    """Runs a block's last call. That neither holds up an interrupt for long, nor replaces it."""
    if isinstance(error, INTERRUPTS):
        with suppress(Error):
            await wait(call.within(GRACE))
    else:
        await wait(call)
