"""A LIDC cross-validation against the patients' diagnoses. A patient counts by their most suspicious nodule."""

import argparse
from pathlib import Path

import pandas as pd

from scripts.figures.common import auc, compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("diagnoses", type=Path, help="tcia-diagnosis-data-2012-04-20.xls")
    options = parser.parse_args()
    diagnoses = pd.read_excel(options.diagnoses, index_col=0).iloc[:, 0]  # 0 unknown, 1 benign, 2 and 3 malignant
    names = {"malignancy_pred": "model", "malignancy_true": "readers", "diameter_mm": "diameter"}
    table = pd.read_csv(options.run / "predictions.csv").groupby("patient_id")[list(names)].max().rename(columns=names)
    table = table.join((diagnoses[diagnoses > 0] > 1).rename("finding"), how="inner")
    compare("AUC", table.rename_axis("patient_id").reset_index().assign(case_id=""), auc, *names.values())


if __name__ == "__main__":
    main()
