"""One Explanation for each case: its terms, maps and similar cases, and the tests of those maps."""

from dcmm_monai.explain.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
