"""From parsed arguments to a workflow's call."""

import shlex
from argparse import Namespace
from dataclasses import fields
from typing import Any

from dcmm_monai.cli.options import open_recipe
from dcmm_monai.errors import UserError


def new(args: Namespace) -> None:
    from dcmm_monai.workflows.new import new
    from dcmm_monai.workflows.statements import Statements

    stated = Statements(**{field.name: getattr(args, field.name) for field in fields(Statements)})
    new(args.name, args.folder, args.data, stated, args.parent)


def check(args: Namespace) -> None:
    from dcmm_monai.workflows.check import check

    check(open_recipe(args.bundle, args, dataset_dir=args.data), args.output_dir)


def cross_validate(args: Namespace) -> None:
    from dcmm_monai.workflows.cross_validate import cross_validate

    recipe = open_recipe(args.bundle, args, dataset_dir=args.dataset_dir, output_dir=args.output_dir)
    cross_validate(recipe.changed({"site_column": args.site_column} if args.site_column else {}), args.jobs)


def compare(args: Namespace) -> None:
    from dcmm_monai.workflows.compare import compare

    compare(args.runs, args.output_dir)


def evaluate(args: Namespace) -> None:
    from dcmm_monai.runs.bundle import Bundle
    from dcmm_monai.runs.folder import check_format
    from dcmm_monai.workflows.evaluate import evaluate

    check_format(args.run)
    paths = {"dataset_dir": str(args.data.absolute()), "output_dir": str(args.output_dir.absolute())}
    reference = {key: getattr(args, key) for key in ("reference", "finding", "reference_is_outcome")}
    reference["other_numbering"] = args.other_numbering
    evaluate(Bundle.open(args.run, "evaluate", overrides=paths | _prediction_options(args)).changed(reference))


def calibrate(args: Namespace) -> None:
    from dcmm_monai.workflows.calibrate import calibrate

    calibrate(**{key: value for key, value in vars(args).items() if key != "work"})


def explain(args: Namespace) -> None:
    from dcmm_monai.model import Model, Nodule
    from dcmm_monai.workflows.explain import explain_case, explain_cases, holds_many

    model = Model.load(args.run, args.device, args.prototype_inference)
    mark = {key: getattr(args, key) for key in ("mask", "segment", "centre", "diameter", "pixel", "marks")}
    mark = {key: value for key, value in mark.items() if value is not None}
    if mark and len(args.image) > 1:
        raise UserError(f"--{next(iter(mark))} marks a nodule in one volume or folder, and {len(args.image)} are given")
    case = Nodule(args.image[0], **mark) if mark else args.image[0] if len(args.image) == 1 else args.image
    asked = {"target": args.target, "finding": args.finding, "insist": args.insist, "covariates": dict(args.covariates)}
    options = {"title": args.title, "other_patients": not args.no_other_patients, "dicom": args.dicom}
    if not holds_many(model, case):
        explain_case(model, case, args.output_dir, asked, args.compare_with, **options)
    elif args.compare_with or args.covariates:
        raise UserError(f"{args.image[0]}: holds many cases, and --compare-with and --covariates are for one")
    else:
        explain_cases(model, case, args.output_dir, asked, **options)


def export(args: Namespace) -> None:
    from dcmm_monai.deploy import export

    folder = export(args.run, args.format, args.output_dir, args.keep_pictures)
    print(f"Wrote {folder}. Its README.md says how to use it.")


def lidc_series(args: Namespace) -> None:
    from dcmm_monai.cohorts.lidc_download import write_manifest

    print(f"Wrote {args.manifest}: {write_manifest(args.manifest)}.")
    print(f"To fetch them: idc download {shlex.quote(str(args.manifest))} --download-dir DATA")


def _prediction_options(args: Namespace) -> dict[str, Any]:
    return {"device": args.device} | ({"prototype_inference": True} if args.prototype_inference else {})
