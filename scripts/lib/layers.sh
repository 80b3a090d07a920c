# shellcheck shell=bash
# The rules of docs/architecture.md for what a source file may include and do.

# Each may include those before it.
layers=(core/base core/crypto core/io core/formats core/providers pg horizon jobs keys sealed
    policy indexes heap statistics decode erasure rekeying conversion audit monitor
    pg_tde/core pg_tde)

# rank_of PATH, below src/ or include/tdeoutput/. A file in no folder is above all.
rank_of() {
    local i
    for i in "${!layers[@]}"; do
        [[ $1 != "${layers[i]}"/* ]] || { echo "$i" && return; }
    done
    [[ $1 != */* ]] && echo "${#layers[@]}"
}

# Prints each breach in a file.
layer_breaches() {
    local file=$1 path rank header
    path=${file#src/}
    path=${path#include/tdeoutput/}
    rank=$(rank_of "$path") || { echo "$file: its folder is no layer" && return; }
    while read -r header; do
        if (($(rank_of "$header" || echo 99) > rank)); then
            echo "$file: $header is in a later layer"
        elif [[ /$path == */core/* && /$header != */core/* ]]; then
            echo "$file: core code includes $header"
        elif [[ $header == pg_tde/* && $path != pg_tde/* && $path != module.cpp ]]; then
            echo "$file: only module.cpp may include $header"
        fi
    done < <(sed -n 's|^#include ["<]tdeoutput/\([^">]*\).*|\1|p' "$file")
    grep -Hn '^#include .*\.\./' "$file" | sed 's|$|: name a header from tdeoutput/|'
    [[ $path == pg/compat.hpp ]] || grep -HnE 'PG_(MAJOR)?VERSION_NUM' "$file" | sed 's|$|: belongs in pg/compat.hpp|'
    [[ $path == hooks.cpp ]] ||
        grep -HnE '\w_hook\b|Register((Sub)?Xact|ResourceRelease)Callback' "$file" |
        grep -vE 'emit_log_hook|\.(check|assign)_hook' | sed 's|$|: belongs in hooks.cpp|'
}

run_layers() {
    local file breaches
    breaches=$(for file in "$@"; do
        [[ $file != src/* && $file != include/tdeoutput/* ]] || layer_breaches "$file" || true
    done)
    [[ -z $breaches ]] || { echo "$breaches" && false; }
}
