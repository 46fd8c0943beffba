# The start of every script that builds an image. Such a script runs as root, from a folder that
# also holds the operator's settings. The folder goes before the container is committed, so no
# layer ever holds it. The package managers' logs go too, because they name the mirror.
here="$(dirname "$0")"
PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin"
trap 'rm -rf "$here" /var/log/apt/* /var/log/dnf*' EXIT
. "$here/environment"

step() { echo "step: $*"; }
refuse() { echo "refused: $*"; exit 1; }

apt_update() {
    export DEBIAN_FRONTEND=noninteractive
    if [ -s "$here/bookworm.list" ] && grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
        echo "Dir::Etc::SourceList \"$here/bookworm.list\"; Dir::Etc::SourceParts \"-\";" >>"$here/apt.conf"
    fi
    mkdir -p "$here/lists/partial" "$here/cache/archives/partial"
    apt-get -c "$here/apt.conf" update -qq
}

apt_install() { apt-get -c "$here/apt.conf" install -y -q --no-install-recommends "$@"; }
