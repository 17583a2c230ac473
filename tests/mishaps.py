"""What can befall a training, arranged inside its own process. Each is the `before` of a `Child`."""

import os
import resource
import signal
import sys
import threading
from pathlib import Path

from dcmm_monai.engines.trainer import Trainer
from dcmm_monai.runs.tracking import Tracker


def _at_each_moment(run, act):
    """Before each training step, each file of `run` that takes its name, the upload to MLflow, and the tidying."""
    iteration, upload, step = Trainer._iteration, Tracker.results, [0]

    def stepping(self, engine, batch):
        step[0] = self.state.iteration
        act(f"step {step[0]}")
        return iteration(self, engine, batch)

    def audit(event, arguments):
        if event in ("os.rename", "shutil.rmtree") and threading.current_thread() is threading.main_thread():
            path = Path(arguments[event == "os.rename"])
            if path.is_relative_to(run) and (event == "os.rename" or path.name == "unfinished"):
                act(f"checkpoint after {step[0]}" if path.name == "checkpoint.pt" else str(path.relative_to(run)))

    def uploading(self, folder):
        act("upload")
        upload(self, folder)

    Trainer._iteration, Tracker.results = stepping, uploading
    sys.addaudithook(audit)


def list_moments(run):
    _at_each_moment(run, lambda moment: print(f"\nMOMENT {moment}", flush=True))


def signal_at(run, wanted, number):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    _at_each_moment(run, lambda moment: moment == wanted and os.kill(os.getpid(), number))


def fill_disk_at(run, wanted):
    """From then on, no file can grow past 20 kB."""
    _at_each_moment(run, lambda moment: moment == wanted and resource.setrlimit(resource.RLIMIT_FSIZE, (20_000,) * 2))


def as_rank(rank, ranks, port):
    """What `torchrun` tells a process."""
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({key: str(value) for key, value in place.items()}, GLOO_SOCKET_IFNAME="lo")
