"""MONAI's command, in this process or in a child that need not import it again."""

import multiprocessing
import os
import runpy
import socket
import sys
from unittest.mock import patch

_PRELOADED = [
    "dcmm_monai.workflows.train",
    "dcmm_monai.workflows.entry",
    "dcmm_monai.reports.plots",
    "fire",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "sklearn.linear_model",
    "sklearn.model_selection",
    "torch._dynamo",
    "mlflow.store.tracking.sqlalchemy_store",
]


def monai_words(config, options):
    """An option that is None is left out."""
    files = str([str(file) for file in config]) if isinstance(config, list) else str(config)
    pairs = ((f"--{key}", str(value)) for key, value in options.items() if value is not None)
    return ["run", "--config_file", files, *(word for pair in pairs for word in pair)]


def run_monai(words):
    """The exit status of `python -m monai.bundle`."""
    with patch.object(sys, "argv", ["", *words]):
        try:
            runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            return stop.code
    return 0


class Child:
    """The command in a process of its own, which first calls `before`."""

    def __init__(self, log, before, config, **options):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        self.log, self.process = log, context.Process(target=_child, args=(log, before, monai_words(config, options)))
        self.process.start()

    def ends_with(self, status):
        """All that it printed."""
        self.process.join(600)
        self.process.kill()
        output = self.log.read_text(encoding="utf-8")
        assert self.process.exitcode == status, output
        return output


def _child(log, before, words):
    with log.open("wb") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if before:
        before()
    sys.exit(run_monai(words))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
