"""What the tests of the pages share."""

from dataclasses import replace

import pytest

LIDC, DERM, CHEST = "lidc_hiervit", "derm7pt_hiervit", "chestxray_dcmm"
PHONE = {"width": 390, "height": 844}


def number(text):
    return float(text.replace("−", "-"))


def with_flags(why, flags):
    return replace(why, predictions=replace(why.predictions, cases=why.predictions.cases.assign(flags=flags)))


def assert_shows(page, why):
    """The waterfall's text and bars are the explanation's numbers."""
    steps = page.locator(f"[data-target={why.label.name}] .step:has(.value)").evaluate_all(
        """(steps) => steps.map((step) => {
            const style = step.querySelector('.track :is(i, b)').style;
            const ends = ['--from', '--to'].map((end) => +style.getPropertyValue(end));
            return [step.dataset.term, step.querySelector('.value').textContent, ...ends];
        })"""
    )
    terms = {name: end - start for name, _, start, end in steps[1:-1]}
    expected = {name: term for name, term in why.terms.items() if name in terms}
    if len(terms) < len(why.terms):
        expected["smaller_communities"] = sum(why.terms.values()) - sum(expected.values())
    assert terms == pytest.approx(expected, abs=1e-5)
    assert [steps[1][2], steps[-2][3], steps[-1][2]] == pytest.approx([why.baseline, why.score, why.score], abs=1e-5)
    shown = [number(text) for _, text, _, _ in steps]
    assert shown == pytest.approx([why.baseline, *terms.values(), why.score], abs=0.00501)


def assert_sound(page):
    """Every image loads, and nothing overflows a phone's screen."""
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.images.length > 0 && [...document.images].every((image) => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
