# Bash reads this before each of a paper's scripts. They were written for a container in which the paper's
# packages were the system's, so a Python that they name by its path stands for the one on PATH.
for folder in /usr/bin /usr/local/bin /opt/conda/bin /opt/venv/bin; do
    eval "function $folder/python { python \"\$@\"; }
        function $folder/python3 { python \"\$@\"; }
        function $folder/pip { pip \"\$@\"; }
        function $folder/pip3 { pip \"\$@\"; }
        function $folder/uv { uv \"\$@\"; }"
done
unset folder

# With `bash -c`, $0 is bash itself.
script=
[[ ${0##*/} == bash || ! -f $0 || ! -r $0 ]] || script=$0

# Nor is there a virtual environment outside the workspace to activate. A function in place of `source` would
# change what a sourced file can do, so only a script that activates one gets it.
outside='(source|\.) +"?/(opt|usr|root)/[^[:space:]]*/activate'
if [ -n "$script" ] && [[ $(<"$script") =~ $outside ]]; then
    source() { [[ $1 == /*/activate ]] || builtin source "$@"; }
    .() { source "$@"; }
fi
unset outside

# A script of the agent's that an evaluator starts finds the programs that the agent itself found.
if [ -n "${SCIWORLD_PAPERS_CODE:-}" ] && [ -n "$script" ]; then
    script=$(cd -P -- "$(LC_ALL=C dirname -- "$0")" && pwd)/${0##*/}
    script=${script#"$(cd -P -- "$SCIWORLD_HOME" && pwd)"/}
    lines=$'\n'$SCIWORLD_PAPERS_CODE$'\n'
    [[ $lines == *$'\n'"$script"$'\n'* || $lines == *$'\n'"${script%%/*}"$'\n'* ]] || PATH=$SCIWORLD_PATH
fi
unset script lines
