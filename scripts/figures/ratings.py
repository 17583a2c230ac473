"""How a HierViT follows corrections, and how alike its similar cases are."""

import numpy as np

from dcmm_monai.explain import Explanation, explain
from dcmm_monai.explain.map_tests import similar_case_agreement
from scripts.figures.common import auc, compare, held_out, mae, parser_for, table_of


def corrected(why: Explanation) -> Explanation:
    """With every rating that the readers gave."""
    truths = {label: why.case.consensus(label) for label in why.task.attributes}
    return why.corrected(
        **{x.name: vote if x.ordinal else x.values[x.index(vote)] for x, vote in truths.items() if vote is not None}
    )


def wrong_ways(why: Explanation) -> list[bool]:
    """For each step along an attribute's order, whether the score falls."""
    falls: list[bool] = []
    for label in why.task.attributes:
        scores = [why.corrected(**{label.name: label.values[index]}).score or 0.0 for index in label.ranking]
        falls += (np.diff(scores) < -1e-6).tolist()
    return falls


def main() -> None:
    whys = [explain([fold], case, insist=True) for fold, case in held_out(parser_for(__doc__).parse_args())]
    target, cases = whys[0].task.target, [why.case for why in whys]
    finding = getattr(target, "question", None)
    rows = [
        {"model": why.score, "corrected": corrected(why).score, "truth": why.case.consensus(target)} for why in whys
    ]
    table = table_of(cases, rows)
    if target.ordinal:
        compare("MAE", table, mae, "corrected", "model")
        table = table[table["truth"] != 3].assign(finding=table["truth"] > 3)
    else:
        table["finding"] = table["truth"] == target.parse(str(finding))
    compare("AUC", table, auc, "corrected", "model")
    falls = [fall for why in whys[:: max(1, len(whys) // 50)] for fall in wrong_ways(why)]
    print(f"Corrections against the order: {sum(falls)} of {len(falls)}")
    agreement = similar_case_agreement(whys)
    for whose in ("model", "readers"):
        shares = {name: own[whose] for name, own in agreement.items()}
        constant = np.mean([share["baselines"]["constant"] for share in shares.values()])
        print(f"Similar cases agree with the {whose}: {np.mean([x['value'] for x in shares.values()]):.3f}", end="")
        print(f", a constant {constant:.3f};", {name: round(share["value"], 3) for name, share in shares.items()})


if __name__ == "__main__":
    main()
