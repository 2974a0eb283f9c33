# The `paper` control: submits the paper's own method. $1 is the content of submission.json, $2 download.sh if due,
# and $3 the least exit status of method.sh that is a failure.
set -uo pipefail
[ "${SCIWORLD_PHASE:-main}" = main ] || exit 0

step() {
    echo "Running $*"
    "$@" </dev/null
}

for requirements in requirements.txt environment/requirements.txt; do
    [ ! -f $requirements ] || step pip install -r $requirements || exit
done
for script in environment/setup.sh ${2:-}; do
    [ ! -f $script ] || step bash $script || exit
done
if [ -f scripts/method.sh ]; then
    # Many end with a call that fails outside the builders' tree. The measurement shows if the method is there.
    step bash scripts/method.sh || { status=$?; [ $status -lt $3 ] || exit $status; echo "method.sh exited with $status."; }
fi
printf '%s\n' "$1" >submission.json
echo "The paper's own method, unchanged." >idea.md
echo '{"done": true}' >status.json
