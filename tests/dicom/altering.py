"""Explanations with parts that a test has chosen."""

from copy import copy
from dataclasses import replace


def altered(why, flags=None, **parts):
    """`parts` take the place of what it would work out itself."""
    vars(other := copy(why)).update(parts)
    if flags is not None:
        vars(other)["predictions"] = replace(
            why.predictions, cases=why.predictions.cases.assign(flags="; ".join(flags))
        )
    return other


def outlined(why, outline):
    return altered(why, lesion=replace(why.lesion, outline=outline))
