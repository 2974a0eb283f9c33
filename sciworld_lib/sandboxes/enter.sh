# Runs "$@" with the right virtual environment first on PATH, and makes that environment if need be.
# That is the workspace's own, except for a paper's evaluator and for the build of a paper's packages.
#
# SCIWORLD_PACKAGES    the paper's virtual environment, or SCIWORLD_BUILT while it is being filled
# SCIWORLD_EVALUATOR   set for an evaluator: what programs/evaluator_python.py needs to know
# SCIWORLD_WARDEN      set for an evaluator, until programs/warden has been started around it
# SCIWORLD_REAL_PYTHON and SCIWORLD_PYTHON_NAME (such as python3.12) then come from the warden
# SCIWORLD_SHOWN       set if the agent of the measured run had the paper's packages
# SCIWORLD_BASH_ENV    a file for each of the paper's scripts to read first, which this one must not
# SCIWORLD_VARIABLES   shell code that sets the variables of the paper's recipe
# SCIWORLD_SESSION     Python code that runs the program in a writable system, where packages belong to that
venv=${SCIWORLD_BUILT:-$HOME/.venv}
tools=$HOME/.local/sciworld
# Found before the paper's variables change PATH.
base_python=${SCIWORLD_PYTHON:-$(type -P python3 || echo python3)}

if [ -n "${SCIWORLD_WARDEN:-}" ]; then
    unset SCIWORLD_WARDEN
    warden='import sys; sys.path.append(sys.argv.pop(1)); from warden import tracer; tracer.main()'
    exec "$base_python" -I -S -c "$warden" "$SCIWORLD_PROGRAMS" "$BASH" -c "$BASH_EXECUTION_STRING" "$0" "$@"
fi

# An agent may have left anything where its environment belongs, and no command must fail for that.
prepare() {
    local is_its_own= folder
    unlock "$venv"
    # An imported run brings its own, and so may an agent.
    if has_python; then is_its_own=yes; else make_venv || replace_venv || return; fi
    for folder in "${tools%/*}" "$tools"; do
        if [ -d "$folder" ] && [ ! -L "$folder" ]; then chmod u+rwx "$folder"; else discard "$folder"; fi
    done
    discard "$tools"/{ready,uv} "$venv"/bin/pip{,3} "$venv"/lib/python3*/site-packages/pip.py
    mkdir -p "$tools" || return
    add_installers "$venv" "$tools" || [ -n "$is_its_own" ] || return
    : >"$tools/ready"
}

has_python() {
    [ -f "$venv/bin/python" ] && [ -x "$venv/bin/python" ] || return
    # The bridges to MCP servers run on it.
    [ -z "${SCIWORLD_FIRST:-}" ] || "$venv/bin/python" -I -S -c '' </dev/null 2>/dev/null
}

# The packages of an environment that has lost its Python stay.
make_venv() {
    if [ ! -e "$venv" ] && [ ! -L "$venv" ] && [ -z "${SCIWORLD_BUILT:-}" ]; then
        make_plain_venv 2>/dev/null && return
    fi
    if [ -L "$venv" ]; then
        discard "$venv"
    elif [ -d "$venv" ]; then
        [ ! -L "$venv/bin" ] || discard "$venv/bin"
        discard "$venv"/{pyvenv.cfg,.gitignore} "$venv"/bin/{[aA]ctivate*,python,python3,python3.*}
    fi
    "$base_python" -I -S -m venv --without-pip ${SCIWORLD_VENV_OPTIONS:-} "$venv"
}

# Makes what the module venv would, in a quarter of the time. It fails for a Python with another layout.
make_plain_venv() {
    "$base_python" -I -S -c 'import os, sys
if sys.implementation.name != "cpython" or sys.abiflags:
    sys.exit(1)
venv, options = sys.argv[1:]
python = os.path.abspath(sys._base_executable)
home, own_name = os.path.split(python)
version = "python%d.%d" % sys.version_info[:2]
for folder in ("bin", f"include/{version}", f"lib/{version}/site-packages"):
    os.makedirs(f"{venv}/{folder}")
with open(f"{venv}/pyvenv.cfg", "w", encoding="utf-8") as file:
    print("home =", home, file=file)
    print("include-system-site-packages =", "true" if options else "false", file=file)
    print("version = %d.%d.%d" % sys.version_info[:3], file=file)
os.symlink("lib", f"{venv}/lib64")
os.symlink(python, f"{venv}/bin/{own_name}")
for name in {"python", "python3", version} - {own_name}:
    os.symlink(own_name, f"{venv}/bin/{name}")' "$venv" "${SCIWORLD_VENV_OPTIONS:-}" || return
    local quote="'" escaped_quote="'\\''"
    printf '%s\n' '[ -z "${_OLD_VIRTUAL_PATH:-}" ] || PATH=$_OLD_VIRTUAL_PATH' '_OLD_VIRTUAL_PATH=$PATH' \
        'deactivate() { PATH=${_OLD_VIRTUAL_PATH:-$PATH}; unset VIRTUAL_ENV _OLD_VIRTUAL_PATH; unset -f deactivate; }' \
        "export VIRTUAL_ENV='${venv//$quote/"$escaped_quote"}'" 'export PATH="$VIRTUAL_ENV/bin:$PATH"' \
        'unset PYTHONHOME' >"$venv/bin/activate"
}

# The old one goes only if it is itself the obstacle, and not the machine's Python or the disk.
replace_venv() {
    local trial=$venv.trial
    venv=$trial make_venv
    local status=$?
    discard "$trial"
    [ $status = 0 ] && discard "$venv" && make_venv
}

unlock() { # unlock PATH
    [ ! -d "$1" ] || [ -L "$1" ] || chmod -R u+rwX "$1" 2>/dev/null || :
}

discard() { # discard PATH...
    local path
    for path; do
        [ -e "$path" ] || [ -L "$path" ] || continue
        unlock "$path"
        rm -rf "$path" || return
    done
}

# Runs a tool without a locale, of which it would open some thirty files, and the warden judge each.
quick() { # quick COMMAND...
    LC_ALL=C "$@"
}

add_installers() { # add_installers VENV FOLDER_FOR_UV
    local venv=$1 tools=$2 site uv pip programs=()
    # pip takes seconds and a thousand files, so it installs itself when it is first used.
    for site in "$venv"/lib/python3*/site-packages; do
        echo 'import os, subprocess, sys
if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "ensurepip", "--upgrade", "--default-pip"], check=True, stdout=2)
    os.remove(__file__)
    os.execv(sys.executable, [sys.executable, "-m", "pip", *sys.argv[1:]])' >"$site/pip.py" || return
    done
    for pip in "$venv"/bin/pip{,3}; do
        printf '#!/bin/sh\nexec %q -m pip "$@"\n' "$venv/bin/python" >"$pip" && programs+=("$pip") || return
    done
    if uv=${SCIWORLD_UV:-$(type -P uv)}; then
        # Papers install into the system's Python, which is read-only or the user's own, and is in no snapshot.
        printf '#!/usr/bin/env bash
unset UV_SYSTEM_PYTHON
for word; do shift; [ "$word" = --system ] || set -- "$@" "$word"; done
exec %q "$@"\n' "$uv" >"$tools/uv" && programs+=("$tools/uv") || return
    fi
    quick chmod +x "${programs[@]}"
}

# The paper's packages come after the agent's own, and only where the agent has the paper's method.
link_packages() {
    local site
    for site in "$venv"/lib/python3*/site-packages; do
        [ ! -e "$site/sciworld-paper.pth" ] || rm -f "$site/sciworld-paper.pth"
        [ -z "$shown" ] || package_lines "${site#"$venv"/}" >"$site/sciworld-paper.pth"
    done
}

package_lines() { # package_lines lib/python3.N/site-packages
    local path IFS=:
    echo "import site; site.addsitedir('$SCIWORLD_PACKAGES/$1')"
    for path in ${SCIWORLD_LOCAL_PATHS:-}; do echo "$HOME/$path"; done
}

# An evaluator's Python has the paper's packages alone, and hands the agent's programs to the agent's Python.
# It is made for every measurement, and the module venv would take longer than many evaluators do.
make_evaluators_venv() { # make_evaluators_venv FOLDER
    local python=$SCIWORLD_REAL_PYTHON version=$SCIWORLD_PYTHON_NAME site is_system_shown=false
    site=$1/lib/$version/site-packages
    [ -z "${SCIWORLD_VENV_OPTIONS:-}" ] || is_system_shown=true
    quick mkdir -p "$1/bin" "$site" && quick ln -s "$python" "$1/bin/python" && quick ln -s lib "$1/lib64" &&
        quick ln -s python "$1/bin/python3" && quick ln -s python "$1/bin/$version" || return
    printf 'home = %s\ninclude-system-site-packages = %s\n' "${python%/*}" $is_system_shown >"$1/pyvenv.cfg"
    add_installers "$1" "$1/bin" && add_hook "$site" && add_launchers "$1/bin" || return
    printf '%s\0' "$$" "$HOME" "$agents_venv" "$SCIWORLD_PATH" "${SCIWORLD_PACKAGES:-}" "$SCIWORLD_EVALUATOR" >"$site/settings"
    [ -z "${SCIWORLD_PACKAGES:-}" ] || package_lines "lib/$version/site-packages" >"$site/sciworld-paper.pth"
}

# These programs run an evaluator's code, so they must start in the evaluator's Python and not in their own.
add_launchers() { # add_launchers FOLDER
    local name folder first
    for name in pytest torchrun accelerate; do
        for folder in ${SCIWORLD_VENV_OPTIONS:+"${base_python%/*}"} ${SCIWORLD_PACKAGES:+"$SCIWORLD_PACKAGES/bin"}; do
            [ -f "$folder/$name" ] && read -r first <"$folder/$name" && [[ $first == '#!'*python* ]] || continue
            printf '#!/bin/sh\nexec %q %q "$@"\n' "$1/python" "$folder/$name" >"$1/$name" && chmod +x "$1/$name" || return
        done
    done
}

add_hook() { # add_hook SITE_PACKAGES
    local hook=$1/_sciworld_evaluator
    quick mkdir "$hook" && quick cp -R --preserve=timestamps "$SCIWORLD_PROGRAMS"/{evaluator_python.py,watch} "$hook" &&
        quick mv "$hook/evaluator_python.py" "$hook/__init__.py" || return
    # Python reads these files in the order of their names. The first must not find its module on PYTHONPATH.
    echo "import sys; sys.path.insert(0, '$1'); import _sciworld_evaluator; del sys.path[0]" >"$1/0-sciworld.pth"
    echo "import _sciworld_evaluator; _sciworld_evaluator.main()" >"$1/sciworld-z.pth"
}

[ -e "$tools/ready" ] && has_python || prepare || exit 126
# The paper's packages, if the agent's programs get them.
shown=${SCIWORLD_PACKAGES:-}
if [ -n "${SCIWORLD_EVALUATOR:-}" ] && [ -z "${SCIWORLD_SHOWN:-}" ]; then shown=; fi
link_packages

# Found before PATH changes, so that nothing in the workspace stands in for it.
PATH=$PATH${SCIWORLD_CLIS:+:$SCIWORLD_CLIS}
program=$(type -P -- "$1") || { echo "$1: command not found" >&2; exit 127; }
[ -x "$program" ] || { echo "$1: not executable" >&2; exit 126; }
shift

# The image's own folders stay on these paths, and so do the libraries of a GPU's driver.
images_path=$PATH images_libraries=${LD_LIBRARY_PATH:-}
eval "${SCIWORLD_VARIABLES:-}"
[[ :$PATH: == *:"$images_path":* ]] || PATH=$PATH:$images_path
[[ ${LD_LIBRARY_PATH:-} == *"$images_libraries"* ]] || LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$images_libraries
# A container shows the agent's environment to an evaluator in a second place.
agents_venv=$venv
[ ! -e "${SCIWORLD_AGENTS_VENV:-/none}/bin/python" ] || agents_venv=$SCIWORLD_AGENTS_VENV
# A login shell resets PATH; the workspace's .profile restores it from this.
export SCIWORLD_PATH=$tools:$agents_venv/bin:${shown:+$shown/bin:}$PATH
if [ -n "${SCIWORLD_EVALUATOR:-}" ]; then
    export VIRTUAL_ENV=${SCIWORLD_EVALUATORS_VENV:-$TMPDIR/.evaluator}
    make_evaluators_venv "$VIRTUAL_ENV" || exit 126
    export PATH=$VIRTUAL_ENV/bin:${SCIWORLD_PACKAGES:+$SCIWORLD_PACKAGES/bin:}$PATH:$agents_venv/bin
elif [ -n "${SCIWORLD_SESSION:-}" ]; then
    export SCIWORLD_PATH=$PATH
    set -- -I -S -B -c "$SCIWORLD_SESSION" "$program" "$@"
    program=$base_python
else
    export VIRTUAL_ENV=$venv PATH=$SCIWORLD_PATH
fi
[ -z "${SCIWORLD_BASH_ENV:-}" ] || export BASH_ENV=$SCIWORLD_BASH_ENV
unset SCIWORLD_EVALUATOR SCIWORLD_VARIABLES SCIWORLD_SESSION

# What must work before the program is worth starting.
[ -z "${SCIWORLD_FIRST:-}" ] || eval "$SCIWORLD_FIRST" </dev/null || exit 126
echo "sciworld: started"
exec "$program" "$@"
