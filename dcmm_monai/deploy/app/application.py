"""The application's operators. The SDK's own would swap the in-plane spacings and mislabel the classes."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator, OperatorSpec

from dcmm_monai.deploy.app.study import Study, check_output, read_study, write_study
from dcmm_monai.errors import reported
from dcmm_monai.model import Model


class StudyOperator(Operator):
    """Chooses the images and nodules to score."""

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("study")

    def compute(self, inputs: Any, outputs: Any, context: Any) -> None:
        app, model = self.fragment, self.fragment.model
        outputs.emit(read_study(app.input, model.task, model.folds[0].input, app.nodules, app.scratch), "study")


class ExplainOperator(Operator):
    def setup(self, spec: OperatorSpec) -> None:
        spec.input("study")
        spec.output("explained")

    def compute(self, inputs: Any, outputs: Any, context: Any) -> None:
        study: Study = inputs.receive("study")
        explanations = [self.fragment.model.explain(case) for case in study.cases]
        outputs.emit((study, explanations), "explained")


class ResultsOperator(Operator):
    def setup(self, spec: OperatorSpec) -> None:
        spec.input("explained")

    def compute(self, inputs: Any, outputs: Any, context: Any) -> None:
        study, explanations = inputs.receive("explained")
        print(write_study(study, explanations, self.fragment.output))


class StudyApplication(Application):
    def __init__(self, run: Path, arguments: list[str], nodules: Path | None, scratch: Path) -> None:
        super().__init__()
        context = Application.init_app_context([sys.argv[0], *arguments])
        self.input, self.output = Path(context.input_path), Path(context.output_path)
        check_output(self.input, self.output)
        self.model, self.nodules, self.scratch = Model.load(run), nodules, scratch

    def compose(self) -> None:
        explaining = ExplainOperator(self, name="explain")
        self.add_flow(StudyOperator(self, CountCondition(self, 1), name="study"), explaining)
        self.add_flow(explaining, ResultsOperator(self, name="results"))


def main(run: Path) -> None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--nodules", type=Path)
    ours, for_the_sdk = parser.parse_known_args()
    with reported(), tempfile.TemporaryDirectory() as scratch:
        StudyApplication(run, for_the_sdk, ours.nodules, Path(scratch)).run()
