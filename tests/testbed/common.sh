# Sourced by the scripts beside it. Checks their one argument and sets $dir, $here and $recipe.
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin

die() { echo "${0##*/}: $*" >&2; exit 1; }

[[ $# = 1 && $1 != -* ]] || { echo "usage: ${0##*/} DIR" >&2; exit 2; }
[ "$(id -u)" = 0 ] || die "needs root"
dir=$(realpath -m "$1")
[[ $dir =~ ^[A-Za-z0-9_./-]{2,80}$ ]] || die "DIR holds sockets: at most 80 plain characters"
here=$(dirname "$(realpath "$0")")
recipe=$(realpath "$here/../../envs/agent.def")

# The installers run side by side, and apt fails rather than waits when its lists are locked.
apt_install() (
    flock 8
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 -o DPkg::Options::=--force-unsafe-io "$@" 8>&-
) 8>"$dir/apt.lock"

# Several micromambas at once can fail on the cache that they share.
conda_install() { # conda_install PREFIX PACKAGE...
    hash micromamba 2>/dev/null || die "needs micromamba"
    flock "$dir/conda.lock" micromamba create --yes --override-channels --channel conda-forge --prefix "$@"
}

# By rename, because tests may be running the old script.
write_script() { # write_script NAME <TEXT
    install /dev/stdin "$dir/bin/.$1.part"
    mv "$dir/bin/.$1.part" "$dir/bin/$1"
}

# `start` marks its daemons, so a stale pid file is never taken for one of them.
running() { # running DAEMON [PID]
    grep -qsxzF "TESTBED_DAEMON=$dir/$1" "/proc/${2:-$(cat "$dir/run/$1.pid" 2>/dev/null)}/environ"
}

daemon_env=()
start() { # start DAEMON ARGS...; it outlives the caller, so it gets none of the caller's variables
    running "$1" && return
    env -i -C "$dir" PATH=/usr/sbin:/usr/bin "${daemon_env[@]}" \
        TESTBED_DAEMON="$dir/$1" setsid "$@" </dev/null >>"$dir/log/$1.log" 2>&1 &
    echo $! >"$dir/run/$1.pid"
}
await() { # await DAEMON CHECK...
    local deadline=$((SECONDS + 60))
    until running "$1" && "${@:2}" >/dev/null 2>&1; do
        sleep 0.2
        running "$1" && ((SECONDS < deadline)) && continue
        tail "$dir/log/$1.log" >&2
        die "$1 did not come up; clean up with down $dir"
    done
}

stopped() { ! running "$@"; }
within() { # within SECONDS CHECK...
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do ((SECONDS < deadline)) || return 1; sleep 0.2; done
}
stop() { # stop DAEMON
    local process
    process=$(cat "$dir/run/$1.pid" 2>/dev/null) || return 0
    if running "$1" "$process"; then
        kill "$process"
        within 20 stopped "$1" "$process" || kill -KILL "$process"
    fi
    rm -f "$dir/run/$1.pid"
}

# One up or down at a time. Children must close descriptor 9, or the daemons keep the lock.
lock() {
    exec 9>"$dir/lock"
    flock 9
}
