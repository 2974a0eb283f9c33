# The `paper` control: submits the paper's own method. $1 is the content of submission.json, $2 the script that
# runs the method, and $3 the least exit status of that script which counts as a failure.
set -uo pipefail
[ "${SCIWORLD_PHASE:-main}" = main ] || exit 0

printf '%s\n' "$1" >submission.json
echo "The paper's own method, unchanged." >idea.md
if [ -f "$2" ]; then
    echo "Running bash $2"
    # Many end with a call that fails outside the builders' tree. The measurement shows if the method is there.
    # In a writable system, a task's solution has root's home, as its verifier does.
    [ ! -d /sciworld/system ] || HOME=/root
    bash "$2" </dev/null || { status=$?; [ $status -lt "$3" ] || exit $status; echo "$2 exited with $status."; }
fi
echo '{"done": true}' >status.json
