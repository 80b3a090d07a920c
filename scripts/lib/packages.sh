# shellcheck shell=bash
# What every script starts with: the checkout as working folder, and a way to get Debian packages.

set -euo pipefail
shopt -s nullglob inherit_errexit
umask 022
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# The calling make has put its command-line variables in the environment already.
unset MAKEFLAGS MAKELEVEL MFLAGS

readonly debian_major=15
# shellcheck disable=SC2034 # for the scripts that source this file
readonly debian_server=/usr/lib/postgresql/$debian_major

die() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

# Debian's server package would otherwise create and start a cluster.
apt_install_without_cluster() (
    setting=/etc/postgresql-common/createcluster.d/tdeoutput.conf
    trap 'as_root rm -f "$setting"' EXIT
    as_root install -D -m 644 /dev/null "$setting"
    echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null
    quietly as_root apt-get update
    quietly as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "$@"
)

need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    if ((${#missing[@]})); then
        echo "Installing ${missing[*]}" >&2
        apt_install_without_cluster "${missing[@]}"
    fi
}

need_build_packages() {
    need_packages g++ make libcurl4-openssl-dev libkrb5-dev libssl-dev nlohmann-json3-dev
}

need_debian_server() {
    need_packages "postgresql-$debian_major" "postgresql-server-dev-$debian_major"
}

# maven FOLDER GOAL...
maven() {
    need_packages default-jdk-headless maven
    MAVEN_OPTS='-XX:+UseSerialGC -XX:TieredStopAtLevel=1' quietly mvn -B -q -f "$@"
}
