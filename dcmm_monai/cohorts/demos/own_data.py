"""Pictures for any task: the first target sets a disc's size and brightness, each other label that of a spot."""

from pathlib import Path

import numpy as np

from dcmm_monai.cohorts.demos.drawing import Canvas, save_picture, save_rows
from dcmm_monai.task import Label, Number, Task


def write_own_data(folder: Path, task: Task) -> None:
    rng, labels = np.random.default_rng(7), (*task.labels, *task.covariates)
    choices, rows = list(map(_cells, labels)), []
    for index in range(120):
        canvas = Canvas(rng, 96, 96)
        picks = [index % len(choices[0]), *(int(rng.integers(len(values))) for values in choices[1:])]
        levels = [pick / max(len(values) - 1, 1) for pick, values in zip(picks, choices, strict=True)]
        level, *others = levels[: len(task.labels)]
        disc = canvas.ellipse(0, 0, 0.2 + 0.3 * level)
        image = 0.2 + 0.05 * canvas.texture(2.5) + (0.3 + 0.4 * level) * disc
        for angle, other in zip(np.linspace(0, 2 * np.pi, len(others), endpoint=False), others, strict=True):
            image += 0.7 * other * canvas.ellipse(0.72 * np.sin(angle), 0.72 * np.cos(angle), 0.16)
        row = dict.fromkeys(task.image_columns, f"images/{index:03}.png")
        row |= {"patient_id": f"demo-{index % 100:03}", "mask": f"masks/{index:03}.png"}
        save_picture(folder / row["image"], image)
        save_picture(folder / row["mask"], disc > 0.5)
        row |= {label.name: values[pick] for label, pick, values in zip(labels, picks, choices, strict=True)}
        if task.findings_column:
            found = [task.columns.get(x.name, x.name) for x in task.targets if row.pop(x.name) == x.finding]
            row[task.findings_column] = "|".join(found) or "no finding"
        row = {task.columns.get(name, name): cell for name, cell in row.items()}
        rows.append(row | ({} if task.case_column in ("", "image") else {task.case_column: f"case-{index:03}"}))
    save_rows(folder / "labels.csv", [rows[0], *(row.values() for row in rows)])


def _cells(label: Label) -> tuple[str, ...]:
    if isinstance(label, Number):
        return tuple(f"{value:.4g}" for value in np.linspace(*label.number, 11))
    return label.values or ("other", label.finding or "bright")
