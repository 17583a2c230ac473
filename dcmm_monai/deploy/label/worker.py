"""The process that holds the model: a line of JSON in, a line of JSON out, until its input closes."""

import json
import os
import signal
import sys
import traceback
from functools import cache
from pathlib import Path
from typing import Any

from dcmm_monai.errors import machine_fault, user_error_behind


def serve(run: Path) -> None:
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
    os.dup2(2, 1)  # whatever any library prints goes to the server's log
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            reply = {"result": _do(run, request["job"], request["arguments"])}
        except Exception as error:
            if lack := machine_fault(error):
                reply = {"fault": lack}
            elif cause := user_error_behind(error):
                reply = {"error": str(cause)}
            else:
                traceback.print_exc()
                reply = {"fault": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies)


def _do(run: Path, job: str, arguments: dict[str, Any]) -> Any:
    if job in ("check_label", "fine_tune"):
        from dcmm_monai.deploy.label import fine_tuning

        return getattr(fine_tuning, job)(run, **arguments)
    return getattr(_jobs(run), job)(**arguments)


@cache
def _jobs(run: Path) -> Any:
    from dcmm_monai.deploy.label.jobs import Jobs

    return Jobs(run)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
