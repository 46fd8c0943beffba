#!/bin/sh
# Turn the base into a stand-in for the official Redis image, for machines that cannot pull it.
set -eu
. "$(dirname "$0")/prelude.sh"

step "Installing Redis"
apt_update
apt_install redis-server
install -d -o redis -g redis -m 700 /data
