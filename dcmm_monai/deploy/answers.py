"""An explanation as the JSON that both servers give."""

from typing import Any

from dcmm_monai.explain.explanation import Answer, Explanation
from dcmm_monai.metrics.text import format_probability


def explanation_json(explanation: Explanation) -> dict[str, Any]:
    answers = (explanation.target, *explanation.attributes)
    content: dict[str, Any] = {
        "summary": summary(explanation),
        "results": {answer.label.name: answer_json(answer) for answer in answers},
        "flags": list(explanation.flags),
        "calibrated": explanation.calibrated,
        "threshold": explanation.threshold,
        "model": explanation.model_name,
        "model_sha256": explanation.model_sha256,
        "demo": explanation.demo,
        "notice": "For research use only. Not a medical device.",
    }
    if explanation.checklist is not None:
        content["checklist"] = explanation.checklist
    if nodule := explanation.nodule:
        content["nodule"] = {
            "centre": list(map(float, nodule.centre)),
            "marked_diameter_mm": nodule.marked_diameter_mm,
            "measured_diameter_mm": nodule.measured_diameter_mm,
        }
    return content


def answer_json(answer: Answer) -> dict[str, Any]:
    value = answer.label.values[answer.index]
    return {"value": value, "word": answer.word, "rating": answer.rating, "probabilities": answer.probabilities}


def summary(explanation: Explanation) -> str:
    """One line, with any warnings first."""
    kind = "probability" if explanation.calibrated else "uncalibrated score"
    chances = [
        f"{kind} of {name} {format_probability(chance)}" for name, chance in explanation.target.probabilities.items()
    ]
    warnings = ["DEMO, of no clinical use"] * explanation.demo + [f"warning: {flag}" for flag in explanation.flags]
    if explanation.finding_beside_answer:
        warnings.append(f"warning: {explanation.target.label.question_word} reaches its threshold")
    return "; ".join([*warnings, _phrase(explanation.target), *chances, *map(_phrase, explanation.attributes)])


def _phrase(answer: Answer) -> str:
    if answer.label.scale:
        return f"{answer.label.caption} {answer.rating:.1f} of {answer.label.scale[1]}"
    return f"{answer.label.caption}: {answer.word}"
