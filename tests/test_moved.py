"""What the latest release defined still imports from where it was, but for two undocumented helpers."""

import importlib
import json

import pytest

from tests.support import FIXTURES

RELEASED = json.loads((FIXTURES / "057fac6" / "names.json").read_text())


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_module_keeps_its_names(module):
    found = importlib.import_module(module)
    assert [name for name in RELEASED[module].split() if not hasattr(found, name)] == []
