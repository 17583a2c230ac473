"""A bundle's folder together with the config in force."""

import copy
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.bundle import ComponentLocator, ConfigParser

from dcmm_monai.cohorts.reader import Reader
from dcmm_monai.errors import Problems, UserError, user_error_behind
from dcmm_monai.files import read_json
from dcmm_monai.inputs import Input, input_for
from dcmm_monai.migration import upgrade_config
from dcmm_monai.runs.settings import RUNS
from dcmm_monai.runs.shipped import find_bundle
from dcmm_monai.task import Task
from dcmm_monai.transforms.pipelines import Preprocessing

_MONAI_KEYS = {"_meta_", "imports", "initialize", "finalize"}
_WORDS = {"true": True, "false": False, "null": None}
# A new locator walks sys.modules, which fails while MLflow's thread is importing. This one has walked it by then.
_LOCATOR = ComponentLocator()


@dataclass(frozen=True)
class Bundle:
    root: Path
    config: dict[str, Any]

    @classmethod
    def open(
        cls,
        name: str | Path,
        which: str = "train",
        overlays: Sequence[str | Path] = (),
        overrides: Mapping[str, Any] = {},
    ) -> "Bundle":
        """What MONAI would make of the config `which`, overlays (files, or "paper") and overrides such as `a#b`."""
        root = find_bundle(name)
        files = [Path(own) if Path(own).suffix else root / "configs" / f"{own}.json" for own in (which, *overlays)]
        try:
            config = ConfigParser.load_config_files([str(file) for file in files])
        except (KeyError, OSError, ValueError) as error:
            raise UserError(f"{', '.join(map(str, files))}: cannot be read ({error})") from error
        return cls(root, upgrade_config(config)).changed(overrides).checked(which)

    def changed(self, overrides: Mapping[str, Any]) -> "Bundle":
        parser = ConfigParser(copy.deepcopy(self.config))
        for key, value in overrides.items():
            try:
                parser[key] = value
            except (IndexError, KeyError, TypeError, ValueError) as error:
                raise UserError(f"--{key}: the config has no such entry") from error
        return Bundle(self.root, parser.get())

    def fold(self, name: str) -> "Bundle":
        """One model of a cross-validation, whose configs are the first fold's. Data shapes each fold's network."""
        first, own = (read_json(root / "configs" / "inference.json") for root in (self.root, self.root / name))
        unchanged = {key: value for key, value in own.items() if self.config.get(key) == first.get(key) != value}
        return Bundle(self.root / name, self.config | unchanged)

    def checked(self, which: str) -> "Bundle":
        """Refuse keys that nothing reads and values of the wrong kind, as MONAI accepts any."""
        files = [self.root / "configs" / f"{name}.json" for name in ("train", which)]
        usual = {
            key: value for file in files if file.is_file() for key, value in upgrade_config(read_json(file)).items()
        }
        config = {key: _literals(value) for key, value in upgrade_config(self.config).items() if key != "_meta_"}
        text, problems = json.dumps(config, default=str), Problems()
        for key in sorted(config.keys() - usual.keys() - _MONAI_KEYS):
            if f'"@{key}"' not in text:
                guess = "".join(f" Did you mean --{match}?" for match in get_close_matches(key, usual, 1))
                problems.add("", f"--{key} is not an option of {files[1]}.{guess}")
        _check_kinds(config, usual, problems)
        problems.raise_if_any()
        return Bundle(self.root, config)

    @cached_property
    def task(self) -> Task:
        task = Task.load(self.root / "configs" / "task.json")
        return task.with_classes_as_scales() if self.config.get("classes_as_scales") else task

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return read_json(self.root / "configs" / "metadata.json")

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """A run's `metrics.json`."""
        return read_json(path) if (path := self.root / "metrics.json").is_file() else {}

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.build("preprocessing"))

    @property
    def input(self) -> Input:
        return input_for(self.preprocessing, self.task)

    @property
    def reader(self) -> Reader:
        """Outside training. It keeps an archive's headers in `runs/cache`, but starts no `runs/` to do so."""
        reader = self.build("cohort")
        reader.cache = RUNS.absolute() / "cache" if RUNS.is_dir() else None
        return reader

    def build(self, key: str, parser: ConfigParser | None = None) -> Any:
        """The component `key`; None if the config has none. It is a new one, unless a `parser` has built it before."""
        if self.config.get(key.partition("#")[0]) is None:
            return None
        _import_scripts_from(self.root)
        try:
            return (parser or self.parser(key)).get_parsed_content(key)
        except Exception as error:
            own, cause = user_error_behind(error), error.__cause__ or error
            if isinstance(cause, MemoryError | OSError) or (own and parser):
                raise own or cause from None
            raise UserError(f"{key} in the config of {self.root.name}: {own or cause}") from error

    def resolved(self, key: str) -> Any:
        """The config of `key` with its references filled in, as plain data."""

        def fill(value: Any) -> Any:
            return fill(self.parser()[value[1:]]) if isinstance(value, str) and value[:1] == "@" else _map(fill, value)

        return fill(self.config[key])

    def parser(self, only: str | None = None, **built: Any) -> ConfigParser:
        """Of the whole config, or of `only` one entry and what it refers to. Entries can be `built` already."""
        config = self.config if only is None else with_references(self.config, {only.partition("#")[0], "imports"})
        parser = ConfigParser(copy.deepcopy(config) | {"bundle_root": str(self.root)} | built)
        parser.locator = _LOCATOR
        return parser


def with_references(config: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    """The entries `keys`, and all that they refer to, directly or not."""
    entries = {key: value for key, value in config.items() if key in keys}
    referred = set(re.findall(r"[@%](\w+)", repr(entries)))
    return entries if referred <= keys else with_references(config, keys | referred)


def _import_scripts_from(root: Path) -> None:
    """MONAI does this only in its own `run`, and behind the working directory. Any other bundle's are forgotten."""
    if (root / "scripts").is_dir() and sys.path[:1] != [str(root)]:
        sys.path.insert(0, str(root))
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == "scripts"]:
            del sys.modules[name]


def _check_kinds(value: Any, usual: Any, problems: Problems, path: tuple[str, ...] = ()) -> None:
    """A switch stays a switch and a number a number: Python would take the text "no" for true."""
    if isinstance(value, dict) and isinstance(usual, dict) and value.get("_target_") == usual.get("_target_"):
        for key in sorted(value.keys() & usual.keys()):
            _check_kinds(value[key], usual[key], problems, (*path, key))
    elif path == ("image_size",) and isinstance(value, list):  # a height and a width
        for side in value:
            _check_kinds(side, 0, problems, path)
    elif value is not None and not str(value).startswith(("@", "$", "%")):
        for kinds, wording in (((bool,), "true or false"), ((int, float), "a number")):
            if type(usual) in kinds and type(value) not in kinds:
                problems.add("", f"--{'#'.join(path)} is {value!r}, but must be {wording}")


def _literals(value: Any) -> Any:
    """fire leaves true, false and null as text."""
    return _WORDS.get(value.lower(), value) if isinstance(value, str) else _map(_literals, value)


def _map(function: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    return [function(item) for item in value] if isinstance(value, list | tuple) else value
