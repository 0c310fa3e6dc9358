"""Writes the blocking interface from the one for asyncio. With --check, it only compares them."""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent / "milonga"
HAND_WRITTEN = {"__init__.py", "_style.py"}
REWRITES = {
    r"`async with`": "`with`",
    r"\b([Aa])n (?=`with`)": r"\1 ",
    r"\b(async|await) ": "",
    r"\b__a(enter|exit|iter|next)__\b": r"__\1__",
    r"\bAwaitable\[(\w+)\]": r"\1",
    r"\bAsync(Iterator|ExitStack)\b": r"\1",
    r"\bStopAsyncIteration\b": "StopIteration",
    r"\basynccontextmanager\b": "contextmanager",
    r"\bpush_async_callback\b": "callback",
}


def blocking(source: Path, target: Path) -> str:
    text = source.read_text()
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    text = f"# Do not edit: python/unasync.py writes this from ../aio/{source.name}.\n{text}"
    for command in ["check", "--fix-only", "--quiet"], ["format"]:
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(target)]
        text = subprocess.check_output(ruff, input=text, text=True)
    return text


def main() -> None:
    for source in sorted((PACKAGE / "aio").glob("*.py")):
        if source.name in HAND_WRITTEN:
            continue
        target = PACKAGE / "_blocking" / source.name
        text = blocking(source, target)
        if sys.argv[1:] != ["--check"]:
            target.write_text(text)
        elif text != target.read_text():
            sys.exit(f"error: {target} is out of date; run {__file__}")


if __name__ == "__main__":
    main()
