#!/bin/sh
# Installs the project twice outside the checkout, from a wheel and from a git URL. Each installation trains a bundle
# to a report, and explains a nodule. The dependencies are borrowed from .venv.
set -eu
cd "$(dirname "$0")/.."
scripts/install.sh
python="$PWD/.venv/bin/python"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# From the tracked files alone, so that nothing left over from an earlier build gets in.
git ls-files -z | xargs -0 tar cf "$work/source.tar"
git ls-files dcmm_monai bundles | sed 's|^bundles|dcmm_monai/bundles|' > "$work/files"
cd "$work"
mkdir source
tar xf source.tar -C source
git -C source init --quiet
git -C source add --force .
git -C source -c user.name=check -c user.email=check@localhost -c commit.gpgsign=false commit --quiet --message check
where='import sysconfig; print(sysconfig.get_path("purelib"))'
quietly="--quiet --disable-pip-version-check --no-deps"

# Installs $1 into a new environment in the working directory, and uses it.
check() {
    "$python" -m venv --without-pip venv
    # shellcheck disable=SC2086
    "$python" -m pip --python venv/bin/python install $quietly "$1"
    packages=$(venv/bin/python -c "$where")
    "$python" -c 'import sys; print(*(path for path in sys.path if path.endswith("site-packages")), sep="\n")' \
        > "$packages/dependencies.pth"
    while read -r file; do
        [ -f "$packages/$file" ] || { echo "$1 lacks $file"; exit 1; }
    done < ../files

    venv/bin/dcmm-monai new lidc_hiervit mine
    venv/bin/python - <<'PYTHON'
import sys

import dcmm_monai

assert dcmm_monai.__file__.startswith(sys.prefix), dcmm_monai.__file__
brief = {"epochs": 1, "map_cases": 2, "sampler#max_samples": 64, "network_def#depth": 1}
model = dcmm_monai.train("mine", output_dir="run", pretrained="random", **brief)
model.explain(model.read("run/demo_data").cases[0], insist=True).save("why")
PYTHON
    test -s run/report.html
    test -s why/explanation.html
}

# Both at once, on a core each.
export OMP_NUM_THREADS=1
mkdir wheel git
(cd git; check "git+file://$work/source") > git.log 2>&1 &
from_git=$!
# shellcheck disable=SC2086
(cd wheel; "$python" -m pip wheel $quietly ../source; check ./*.whl) > wheel.log 2>&1 &
status=0
wait $! || { cat wheel.log; status=1; }
wait $from_git || { cat git.log; status=1; }
[ $status = 0 ] && echo "From a wheel and from a git URL, it trains to a report and explains a nodule."
