# Runs "$@" with the workspace's virtual environment first on PATH, and makes that environment if need be.
venv=$HOME/.venv
tools=$HOME/.local/sciworld

prepare() {
    # An imported run brings its own.
    [ -e "$venv/bin/python" ] ||
        "${SCIWORLD_PYTHON:-python3}" -I -m venv --without-pip ${SCIWORLD_VENV_OPTIONS:-} "$venv" || return
    # pip takes seconds and a thousand files, so it installs itself when it is first used.
    for site in "$venv"/lib/python3*/site-packages; do
        echo 'import os, subprocess, sys
if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "ensurepip", "--upgrade", "--default-pip"], check=True, stdout=2)
    os.remove(__file__)
    os.execv(sys.executable, [sys.executable, "-m", "pip", *sys.argv[1:]])' >"$site/pip.py" || return
    done
    printf '#!/bin/sh\nexec %q -m pip "$@"\n' "$venv/bin/python" | tee "$venv/bin/pip3" >"$venv/bin/pip" &&
        chmod +x "$venv"/bin/pip{,3} && mkdir -p "$tools" || return
    if uv=${SCIWORLD_UV:-$(type -P uv)}; then
        # Papers install with --system, which is read-only or the user's own, and is in no snapshot.
        printf '#!/usr/bin/env bash
for word; do shift; [ "$word" = --system ] || set -- "$@" "$word"; done
exec %q "$@"\n' "$uv" >"$tools/uv" && chmod +x "$tools/uv" || return
    fi
    : >"$tools/ready"
}
[ -e "$tools/ready" ] && [ -e "$venv/bin/python" ] || prepare || exit 126

# Found before PATH changes, so that nothing in the workspace stands in for it.
program=$(type -P -- "$1") || { echo "$1: command not found" >&2; exit 127; }
[ -x "$program" ] || { echo "$1: not executable" >&2; exit 126; }
shift
export VIRTUAL_ENV=$venv PATH=$tools:$venv/bin:$PATH
# A login shell resets PATH; the workspace's .profile restores it from this.
export SCIWORLD_PATH=$PATH
# What must work before the program is worth starting.
[ -z "${SCIWORLD_FIRST:-}" ] || eval "$SCIWORLD_FIRST" </dev/null || exit 126
echo "sciworld: started"
exec "$program" "$@"
