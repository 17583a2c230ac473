#!/bin/sh
# The programs that tests check reports and DICOM output with. Tests that lack theirs are skipped.
set -eu

packages="chromium dcmtk dicom3tools iproute2 orthanc orthanc-dicomweb"
if ! command -v apt-get > /dev/null || [ "$(id -u)" != 0 ]; then
    echo "Some tests are skipped unless these are installed: $packages"
    exit 0
fi

missing=
for package in $packages; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

# Debian would start Orthanc as a service that listens on every interface, now and at each boot.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 130' INT TERM
    printf '#!/bin/sh\nexit 101\n' > $policy
    chmod +x $policy
fi
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing > /dev/null
case $missing in *orthanc*) update-rc.d orthanc disable ;; esac
