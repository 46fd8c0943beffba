#!/bin/sh
# Turn a base image into a runtime image: the tools, the user, and the virtualenv /opt/cellblock.
# Runs as root from a folder that also holds the operator's settings. That folder is removed
# before the container is committed, so no layer ever holds it.
set -eu
here="$(dirname "$0")"
trap 'rm -rf "$here"' EXIT
. "$here/environment"
PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin"

step() { echo "step: $*"; }
refuse() { echo "refused: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# Prints the first Python that is new enough and can make a virtualenv.
find_python() {
    for name in python3 python python3.14 python3.13 python3.12 python3.11 /usr/bin/python3; do
        if "$name" -I -c 'import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 11))' \
            2>/dev/null; then
            command -v "$name"
            return
        fi
    done
    return 1
}

with_apt() {
    export DEBIAN_FRONTEND=noninteractive APT_CONFIG="$here/apt.conf"
    if [ -s "$here/bookworm.list" ] && grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
        echo "Dir::Etc::SourceList \"$here/bookworm.list\"; Dir::Etc::SourceParts \"-\";" >>"$APT_CONFIG"
    fi
    mkdir -p "$here/lists/partial" "$here/cache/archives/partial"
    apt-get update -qq --error-on=any || apt-get update -qq
    set --
    for tool in $missing; do
        case "$tool" in
            rg) set -- "$@" ripgrep ;;
            cc) set -- "$@" gcc libc6-dev ;;
            ps) set -- "$@" procps ;;
            python)
                for name in python3 python3.13 python3.12 python3.11; do
                    if apt-cache show "$name-venv" 2>/dev/null | grep -Eq '^Version: 3\.(1[1-9]|[2-9][0-9])'; then
                        set -- "$@" "$name-venv" "$name-dev"
                        break
                    fi
                done ;;
            *) set -- "$@" "$tool" ;;
        esac
    done
    apt-get install -y -q --no-install-recommends "$@"
}

# $1 is the command that installs. The rest are the names of the compiler, ps and Python there.
with_other() {
    packages=""
    for tool in $missing; do
        case "$tool" in
            rg) [ "${1%% *}" != apk ] || packages="$packages ripgrep" ;;
            cc) packages="$packages $2" ;;
            ps) packages="$packages $3" ;;
            python) packages="$packages $4" ;;
            *) packages="$packages $tool" ;;
        esac
    done
    # shellcheck disable=SC2086
    [ -z "$packages" ] || $1 $packages
}

missing=""
for tool in bash git rg cc make ps; do
    have "$tool" || missing="$missing $tool"
done
find_python >/dev/null || missing="$missing python"
if [ -n "$missing" ]; then
    step "Installing system packages for:$missing"
    if have apt-get; then
        with_apt
    elif have apk; then
        with_other "apk add --no-cache" "gcc musl-dev" procps "python3 python3-dev"
    elif have dnf; then
        with_other "dnf install -y --setopt=cachedir=$here/cache" gcc procps-ng "python3.12 python3.12-devel"
    fi
fi
python="$(find_python)" || refuse "it has no Python 3.11 or newer with venv, and its package manager offers none"
have git || refuse "it has no git, and no apt-get, apk or dnf to install it"

step "Installing Python packages"
"$python" -I -m venv --without-pip /opt/cellblock
venv=/opt/cellblock/bin/python
library() { "$venv" -I -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
# pip runs straight from its wheel: installing it first, only to replace it, takes seconds.
pip="$("$venv" -I -c '
import ensurepip, glob, sysconfig
folders = sysconfig.get_config_var("WHEEL_PKG_DIR"), ensurepip.__path__[0] + "/_bundled"
print([wheel for folder in folders if folder for wheel in glob.glob(folder + "/pip-*.whl")][0])')"
TMPDIR="$here" PYTHONPATH="$pip" "$venv" -m pip install --no-deps --no-compile --no-cache-dir --no-input \
    --ignore-installed --disable-pip-version-check --progress-bar off --requirement "$here/requirements.lock"
ln -s "$(library purelib)" /opt/cellblock/site-packages

step "Compiling bytecode"
# Some files in both are examples of bad syntax.
"$venv" -I -m compileall -qq -j0 "$(library purelib)" || true
"$venv" -I -m compileall -qq -j0 -x '/(test|site-packages)/' "$(library stdlib)" || true

grep -q '^[^:]*:[^:]*:10001:' /etc/passwd || echo 'cellblock:x:10001:10001::/tmp/home:/bin/sh' >>/etc/passwd
grep -q '^[^:]*:[^:]*:10001:' /etc/group || echo 'cellblock:x:10001:' >>/etc/group
mkdir -p /workspace /artifacts /children
chown 10001:10001 /workspace /artifacts /children
# These logs name the mirror and repeat apt's options.
rm -rf /var/log/apt/* /var/log/dnf*
