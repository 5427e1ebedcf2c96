"""Holding an executed chapter to its expectations."""

import re
from fnmatch import fnmatch

import numpy as np

from tests.chapters.bands import bands, digest_values, trained_values
from tests.chapters.expectations import EXPECTATIONS
from tools.chapters import read_committed
from vduq.notebook import recorded

EXACT = {"rtol": 2e-4, "atol": 1e-4}


def problems(name, notebook):
    """Return a line for everything that is wrong with this run of a chapter at its default parameters."""
    expected, found, committed = EXPECTATIONS[name], recorded(notebook), recorded(read_committed(name))
    if set(found["numbers"]) != set(committed["numbers"]) or set(found["figures"]) != set(expected.figures):
        return ["the chapter records other numbers or figures than expected; run make notebooks"]
    failures = [*failed_claims(name, notebook), *_figure_problems(expected, notebook, found, committed)]
    ranges, claimed = bands(name), set(re.findall(r"\w+", " ".join(expected.claims)))
    for key, value in trained_values(found).items():
        is_number = key in found["numbers"]
        if is_number and any(fnmatch(key, pattern) for pattern in expected.exact):
            if not np.isclose(value, committed["numbers"][key], **EXACT):
                failures.append(f"exact: {key} is {value}, not {committed['numbers'][key]}")
        elif key in ranges:
            if not ranges[key][0] <= value <= ranges[key][1]:
                failures.append(f"band: {key} is {value:.4g}, outside {ranges[key][0]:.4g} to {ranges[key][1]:.4g}")
        elif is_number and key not in claimed:
            failures.append(f"unchecked: {key} is under no tier")
    return failures


def failed_claims(name, notebook):
    numbers = recorded(notebook)["numbers"]
    return [f"claim: {claim}" for claim in EXPECTATIONS[name].claims if not eval(claim, dict(numbers))]


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def _figure_problems(expected, notebook, found, committed):
    shown = sum("image/png" in output.get("data", {}) for output in outputs(notebook))
    if shown != len(expected.figures):
        yield f"figure: {shown} are shown, not {len(expected.figures)}"
    for name, panels in found["figures"].items():
        before = committed["figures"][name]
        if _layout(panels) != _layout(before):
            yield f"figure: {name} has other panels, labels or arrays"
            continue
        if not any(panel["xlabel"] for panel in panels) or not any(panel["ylabel"] for panel in panels):
            yield f"figure: {name} has an unlabelled axis"
        for ours, theirs in zip(_arrays(panels), _arrays(before), strict=True):
            if not np.isfinite(ours).all():
                yield f"figure: {name} draws a value that is not finite"
            elif name in expected.exact and not np.allclose(ours, theirs, rtol=1e-2, atol=1e-3):
                yield f"figure: {name} draws other values"


def _layout(panels):
    return [(panel["xlabel"], panel["ylabel"], len(panel["arrays"])) for panel in panels]


def _arrays(panels):
    return [digest_values(digest) for panel in panels for digest in panel["arrays"]]
