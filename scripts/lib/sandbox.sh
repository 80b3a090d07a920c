# shellcheck shell=bash
# A temporary folder with private copies of servers, and the unprivileged user who runs them.

# shellcheck source=packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/tdeoutput

# Prints the folder of a conda-forge package, NAME or NAME=VERSION, which is fetched if need be.
conda_prefix() {
    local prefix=$cache/${1/=/-}
    mkdir -p "$cache"
    (
        flock 9
        [[ -e $prefix/.complete ]] && exit
        command -v micromamba >/dev/null || die "$1 comes from conda-forge: install micromamba"
        echo "Fetching $1 into $prefix" >&2
        rm -rf "$prefix"
        quietly micromamba create -y -p "$prefix" --override-channels -c conda-forge "$1"
        touch "$prefix/.complete"
    ) 9>"$prefix.lock"
    echo "$prefix"
}

# Prints the pg_config of a major version.
pg_config_of_version() {
    local prefix=$debian_server
    if [[ $1 == "$debian_major" ]]; then
        need_debian_server
    else
        prefix=$(conda_prefix "postgresql=$1")
    fi
    echo "$prefix/bin/pg_config"
}

chosen_pg_config() {
    if [[ -z ${PG_CONFIG-} ]]; then
        pg_config_of_version "${PG_VERSION:-$debian_major}"
    elif [[ -n ${PG_VERSION-} ]]; then
        die "set PG_CONFIG or PG_VERSION, not both"
    else
        realpath -s "$(command -v "$PG_CONFIG" || die "could not find $PG_CONFIG")"
    fi
}

major_of() {
    "$1" --version | grep -oP '^\D+\K\d+'
}

# Runs make, one at a time for each checkout, since the linked library has a single name.
build() {
    mkdir -p obj
    flock obj/lock make -s -j"$(nproc)" "$@"
}

# Runs a command inside the sandbox. The server refuses to run as root.
unprivileged() {
    local drop=()
    ((EUID != 0)) || drop=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
    "${drop[@]}" env -C "$sandbox" HOME="$sandbox" TMPDIR="$sandbox" LC_ALL=C "$@"
}

hand_over_sandbox() {
    ((EUID != 0)) || chown -hR nobody:nogroup "$sandbox"
}

close_sandbox() {
    local pid_file
    while IFS= read -r pid_file; do
        unprivileged pg_ctl stop -s -m immediate -D "${pid_file%/*}" || true
    done < <(find "$sandbox" -name postmaster.pid)
    if [[ -n ${KEEP-} ]]; then
        echo "Kept $sandbox"
    else
        rm -rf "$sandbox"
    fi
}

open_sandbox() {
    sandbox=$(mktemp -d -t tdeoutput.XXXXXX)
    trap close_sandbox EXIT
    # The caller's connection settings must not lead a client to another server.
    unset PGDATA PGDATABASE PGHOST PGHOSTADDR PGOPTIONS PGPORT PGSERVICE PGUSER
}

# repoint_conda_programs OLD NEW: conda writes the prefix into programs, padded with zero bytes,
# and they cannot find their files from any other.
repoint_conda_programs() {
    OLD=$1 NEW=$2 perl -0777 -pi \
        -e 's{\Q$ENV{OLD}\E([^\0]*)\0+}{pack "a" . length $&, "$ENV{NEW}$1"}ge' \
        "$2"/bin/{initdb,pg_*,postgres}
}

# copy_server PG_CONFIG ROOT: copies an installation to the same paths under ROOT, as DESTDIR would
# place them. The programs find their libraries and data relative to themselves.
copy_server() {
    local pg_config=$1 root=$2 bindir prefix sample
    bindir=$root$("$pg_config" --bindir)
    prefix=$(dirname "$("$pg_config" --bindir)")
    mkdir -p "$root"
    "$pg_config" --bindir --pkglibdir --sharedir | sed 's,^/\(.*\),\1/.,' |
        tar -C / -c --exclude={bitcode,doc,man,terminfo,'*.a'} -T - | tar -C "$root" -x
    [[ ! -d $prefix/conda-meta ]] || repoint_conda_programs "$prefix" "$root$prefix"
    [[ $("$bindir/pg_config" --pkglibdir) -ef $root$("$pg_config" --pkglibdir) ]] ||
        die "the installation of $pg_config does not work from another folder"

    # Recent minor releases load only the listed plugins; older ones reject the setting.
    sample=$root$("$pg_config" --sharedir)/postgresql.conf.sample
    if grep -q output_plugin_libraries "$sample"; then
        echo "output_plugin_libraries = 'pgoutput, test_decoding, tdeoutput'" >>"$sample"
    fi
}
