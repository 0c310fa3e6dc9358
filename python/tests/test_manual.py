"""The manual's examples run, and all that is public has a docstring."""

import inspect
import re

import pytest
from cluster import ROOT, Cluster

import milonga
import milonga.aio

PAGE = (ROOT / "docs" / "python.md").read_text()
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_page_has_examples_and_every_exception() -> None:
    assert len(EXAMPLES) >= 8
    assert [it for it in milonga.__all__ if it.endswith("Error") and f"`{it}`" not in PAGE] == []


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_runs(cluster: Cluster, number: int) -> None:
    cluster.run_python(EXAMPLES[number])


def test_docstrings() -> None:
    for module in milonga, milonga.aio:
        for name in set(module.__all__) - {"ABSENT"}:
            public = getattr(module, name)
            calls = (it for key, it in vars(public).items() if key[0] != "_")
            documented = (it for it in calls if inspect.isfunction(it) or isinstance(it, property))
            assert [it for it in (public, *documented) if not it.__doc__] == []
