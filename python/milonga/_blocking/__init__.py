"""The blocking interface. python/unasync.py writes it from `milonga.aio`, but for `_style`."""
