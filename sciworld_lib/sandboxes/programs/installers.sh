# Bash reads this before each script that prepares a paper. Whatever those install goes into the one virtual
# environment that the harness gave them, and never into the system.
. "${BASH_SOURCE%/*}/system_paths.sh"
SCIWORLD_TARGET=${SCIWORLD_BUILT:-$HOME/.venv}
# These two also bind an installer that is started in a way that the functions below don't see.
export UV_PYTHON=$SCIWORLD_TARGET/bin/python PIP_REQUIRE_VIRTUALENV=1

sudo() {
    while [[ ${1:-} == -* ]]; do shift; done
    while [[ ${1:-} == *=* ]]; do shift; done
    "$@"
}

for manager in apt apt-get add-apt-repository yum dnf tdnf microdnf apk update-alternatives ldconfig; do
    eval "$manager() { echo \"Passed over, as system packages come with the image: $manager \$*\"; }"
done
unset manager

# Runs a command without the options that would send packages to another Python.
sciworld_install() {
    local words=()
    while [ $# -gt 0 ]; do
        case $1 in
            --system | --user | --break-system-packages | --python=*) ;;
            --python | -p) shift ;;
            --target | -t | --prefix) if [ -n "${SCIWORLD_BUILT:-}" ]; then shift; else words+=("$1"); fi ;;
            --target=* | --prefix=*) [ -n "${SCIWORLD_BUILT:-}" ] || words+=("$1") ;;
            *) words+=("$1") ;;
        esac
        shift
    done
    UV_PYTHON=$SCIWORLD_TARGET/bin/python UV_SYSTEM_PYTHON=0 "${words[@]}"
}

pip() { sciworld_install "$SCIWORLD_TARGET/bin/python" -m pip "$@"; }
pip3() { pip "$@"; }

uv() {
    case ${1:-} in
        pip) sciworld_install "$HOME/.local/sciworld/uv" "$@" ;;
        python | self) echo "Passed over, as the harness provides Python and uv: uv $*" >&2 ;;
        venv) shift && sciworld_link_venv "$@" ;;
        *) "$HOME/.local/sciworld/uv" "$@" ;;
    esac
}

python() {
    case "${1:-} ${2:-}" in
        "-m pip" | "-m uv") "${@:2}" ;;
        "-m venv") sciworld_link_venv "${@:3}" ;;
        *) builtin command python "$@" ;;
    esac
}
python3() { python "$@"; }

# Submodules and large files came with the source, which is no longer a repository.
git() {
    [[ ${1:-} == submodule || ${1:-} == lfs ]] && [ "$(builtin command git rev-parse --show-toplevel)" -ef "$HOME" ] ||
        builtin command git "$@"
}

command() {
    if declare -F -- "${1:-}" >/dev/null; then "$@"; else builtin command "$@"; fi
}

# A folder of the system's is asked for as a place for packages, and none go there.
mkdir() {
    local word words=() has_folder=
    for word; do
        if [[ $word =~ ^/(opt|usr|root)/ && $word != "$HOME"/* && $word != "$TMPDIR"/* ]]; then
            echo "Passed over, as it is outside the workspace: mkdir $word" >&2
        else
            words+=("$word")
            [[ $word == -* ]] || has_folder=yes
        fi
    done
    [ -z "$has_folder" ] || builtin command mkdir "${words[@]}"
}

# A script that makes a virtual environment of its own gets a link to the given one.
sciworld_link_venv() {
    local folder=.venv
    while [ $# -gt 0 ]; do
        case $1 in
            --python | -p | --prompt) shift ;;
            -*) ;;
            *) folder=$1 ;;
        esac
        shift
    done
    [[ $folder == /* ]] || folder=$PWD/$folder
    if [[ $folder == "$HOME"/* && ! -e $folder ]]; then
        mkdir -p "${folder%/*}" && ln -s "$SCIWORLD_TARGET" "$folder"
    fi
}
