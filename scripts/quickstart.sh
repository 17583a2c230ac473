#!/bin/sh
# From a fresh clone to a finished demo run. Further options, such as --dataset_dir DATA, go to MONAI's command.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)

"$root/scripts/install.sh"
# MONAI warns that any config is a program. This one is ours.
exec "$root/.venv/bin/python" -W "ignore:parsing config_file" -m monai.bundle run \
    --config_file "$root/bundles/lidc_hiervit/configs/train.json" "$@"
