"""Copies bundles/wiring.json to the end of each bundle's train.json. Run it after changing that file.

MONAI's command reads one file, and resolves a macro's path against the working directory, so a bundle cannot refer
to the shared one.
"""

from dcmm_monai.runs.shipped import SHIPPED


def wired(recipe: str) -> str:
    wiring = (SHIPPED / "wiring.json").read_text(encoding="utf-8").removeprefix("{\n")
    return recipe.partition(wiring[: wiring.index(":") + 1])[0] + wiring


if __name__ == "__main__":
    for file in SHIPPED.glob("*/configs/train.json"):
        file.write_text(wired(file.read_text(encoding="utf-8")), encoding="utf-8")
