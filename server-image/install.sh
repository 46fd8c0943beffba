#!/bin/sh
# Everything in the server's image that is downloaded, and its user and folders.
set -eu
. "$(dirname "$0")/prelude.sh"

step "Installing Python, git and Redis"
apt_update
apt_install ca-certificates git python3-venv redis-server
rm -rf /var/lib/apt/lists/*

step "Installing Python packages"
python3 -m venv --without-pip /opt/cellblock-server
python=/opt/cellblock-server/bin/python
# pip runs straight from Debian's wheel, here and in the Dockerfile.
library="$("$python" -c "import sysconfig; print(sysconfig.get_path('purelib'))")"
ls /usr/share/python-wheels/pip-*.whl >"$library/pip.pth"
get() { TMPDIR="$here" "$python" -m pip install --no-compile --no-cache-dir --no-input --disable-pip-version-check --progress-bar off "$@"; }
get --no-deps --requirement "$here/requirements.lock"
get --target /opt/cellblock-server/builder --constraint "$here/requirements-dev.lock" hatchling

step "Compiling bytecode"
"$python" -m compileall -qq -j0 "$library"

# Not the sandboxes' 10001. A new volume takes its owner and mode from the folder that it covers.
groupadd --gid 10002 cellblock
useradd --uid 10002 --gid cellblock --home-dir /var/lib/cellblock --no-log-init cellblock
for folder in "" store cache redis secrets; do
    install -d -o cellblock -g cellblock -m 700 "/var/lib/cellblock/$folder"
done
