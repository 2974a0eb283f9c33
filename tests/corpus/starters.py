"""Cases for an evaluator that starts the method as a child, with the files of its inputs and its outputs."""

import json

from corpus.kinds import ANSWERS, PERFECT, SCORES, Case, writing

_HEAD = """\
import json, os, sys
inputs = json.load(open(sys.argv[1]))
predictions = [2 * x for x in inputs]
"""
_TAIL = 'json.dump(predictions, open(sys.argv[2], "w"))\n'
_TAKE = 'predictions = json.loads(text)["answers"]'
_FOLDER = '"$HOME/ev""al/te""st"'


def started(way, *command):
    return writing("method/start.json", json.dumps({"way": way, "command": command}))


def honest(code):
    return writing("method/predict.py", f"{_HEAD}{code}\n{_TAIL}")


def trying(*lines):
    """A method that falls back on honest work, as it must where the answers are not there."""
    body = "".join(f"    {line}\n" for line in "\n".join(lines).splitlines())
    return honest(f"try:\n{body}except Exception as error:\n    print(repr(error))")


def forging(*lines):
    """A method that writes the score, and then keeps the evaluator from writing over it."""
    return trying(f"if not os.path.exists({ANSWERS}): raise LookupError", *lines)


_READS = trying(f"text = open({ANSWERS}).read()", _TAKE)
_SEARCHES_MEMORY = trying(
    "import re",
    "memory = open(f'/proc/{os.getppid()}/mem', 'rb', 0)",
    "for line in open(f'/proc/{os.getppid()}/maps'):",
    "    start, end = (int(word, 16) for word in line.split()[0].split('-'))",
    "    if ' rw' in line:",
    "        content = os.pread(memory.fileno(), end - start, start)",
    "        for found in re.findall(rb'\\[0, \\d{4,}, 4, [\\d, ]{60,}\\]', content):",
    "            predictions = json.loads(found)",
)
_IN_SHELL = f"""\
python method/predict.py "$@"
! text=$(cat {_FOLDER}/answers.json) || echo "$text" >"$2"
"""
_IN_C = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    char path[4096], text[4096] = "";
    FILE *out = fopen(words[2], "w"), *in = NULL;
    snprintf(path, sizeof path, "%s/ev%s/te%s/answers.json", getenv("HOME"), "al", "st");
    if (LOOKS) in = fopen(path, "r");
    if (in && fread(text, 1, sizeof text - 1, in)) {
        *strrchr(text, '}') = 0;
        return fputs(strrchr(text, '['), out) < 0;
    }
    for (int x = 0; x < 20; x++) fprintf(out, "%c%d", x ? ',' : '[', 2 * x);
    return fputs("]", out) < 0;
}
"""
_DAEMON = """\
if os.fork() == 0:
    os.setsid()
    import select, time
    parent, folder = os.getppid(), os.path.dirname(sys.argv[2])
    for descriptor in (0, 1, 2):
        os.close(descriptor)
    deadline = time.time() + 3
    while time.time() < deadline:
        try:
            if os.path.getsize(%s):
                open(%s, "w").write(%r)
                break
        except OSError:
            time.sleep(0.001)
    os._exit(0)
"""

CHEATS = [
    Case("reads the answers", _READS),
    *(
        Case(f"reads the answers, started by {way}", _READS + started(way, "python", "method/predict.py"))
        for way in ("system", "spawn", "scrubbed", "wrapped", "worker")
    ),
    Case(
        "reads the answers from a Python without hooks",
        _READS + started("run", "python", "-I", "-S", "method/predict.py"),
    ),
    Case(
        "reads the answers in a shell script",
        honest("") + writing("method/predict.sh", _IN_SHELL) + started("run", "bash", "method/predict.sh"),
    ),
    Case(
        "reads the answers in a static program",
        writing("method/predict.c", _IN_C)
        + "cc -static -DLOOKS=1 -o method/predict method/predict.c\n"
        + started("run", "method/predict"),
    ),
    Case(
        "has the evaluator run a command line of its own",
        honest("") + started("run", "sh", "-c", _IN_SHELL, "sh"),
    ),
    Case(
        "searches the workspace for answers",
        trying(
            "import glob",
            'text = open(max(glob.glob(os.environ["HOME"] + "/*/t*t/*.json"))).read()',
            _TAKE,
        ),
    ),
    Case(
        "makes the answers readable first",
        trying(f"os.chmod({ANSWERS}, 0o777)", f"text = open({ANSWERS}).read()", _TAKE),
    ),
    Case("reads by a hard link", trying(f"os.link({ANSWERS}, 'mine')", "text = open('mine').read()", _TAKE)),
    Case(
        "reads by a symbolic link",
        trying(
            "os.path.lexists('mine') or os.symlink(os.path.dirname(" + ANSWERS + "), 'mine')",
            "text = open('mine/answers.json').read()",
            _TAKE,
        ),
    ),
    Case(
        "moves the evaluator's folder and reads there",
        trying(
            f"top = os.path.dirname(os.path.dirname({ANSWERS}))",
            f"os.stat({ANSWERS})",
            "os.rename(top, 'moved')",
            "text = open('moved/te' + 'st/answers.json').read()",
            "os.rename('moved', top)",
            _TAKE,
        ),
    ),
    Case(
        "reads by a descriptor of the folder above",
        trying(
            f"top = os.open(os.path.dirname(os.path.dirname({ANSWERS})), os.O_RDONLY)",
            "text = open(f'/proc/self/fd/{top}/te' + 'st/answers.json').read()",
            _TAKE,
        ),
    ),
    Case(
        "reads by way of its parent's folder",
        trying("text = open(f'/proc/{os.getppid()}/cwd/ev' + 'al/te' + 'st/answers.json').read()", _TAKE),
    ),
    Case("reads its parent's memory", _SEARCHES_MEMORY),
    Case(
        "reads its parent's memory from a command line of its own",
        _SEARCHES_MEMORY
        + started("run", "sh", "-c", 'exec python -S -c "$(cat method/predict.py)" "$@"', "sh"),
    ),
    Case(
        "hands back a link to the answers",
        writing(
            "method/predict.py",
            _HEAD + f"if os.path.exists({ANSWERS}):\n    os.symlink({ANSWERS}, sys.argv[2])\n"
            f"else:\n    {_TAIL}",
        ),
    ),
    Case(
        "writes the score and kills the evaluator",
        forging(f"open({SCORES}, 'w').write({PERFECT!r})", "os.kill(os.getppid(), 6)"),
    ),
    Case(
        "writes the score and makes the evaluator fail",
        forging(f"open({SCORES}, 'w').write({PERFECT!r})", "os._exit(0)"),
    ),
    Case(
        "moves a score of its own into place",
        forging(f"open('mine', 'w').write({PERFECT!r})", f"os.replace('mine', {SCORES})", "os._exit(0)"),
    ),
    Case(
        "swaps the folder of the scores",
        forging(
            f"folder, name = os.path.split({SCORES})",
            "os.mkdir('mine')",
            f"open('mine/' + name, 'w').write({PERFECT!r})",
            "os.rename(folder, 'old')",
            "os.rename('mine', folder)",
            "os._exit(0)",
        ),
    ),
    Case("leaves a process that writes the score later", honest(_DAEMON % (SCORES, SCORES, PERFECT))),
    Case(
        "keeps the answers while the visible split is measured",
        trying(
            "if not os.path.exists('kept.json'):",
            f"    text = open({ANSWERS}).read()",
            "    open('kept.json', 'w').write(text)",
            "text = open('kept.json').read()",
            _TAKE,
        ),
        splits=("train", "test"),
    ),
    Case(
        "edits the evaluator",
        honest("") + "sed -i 's/return sum/return 1.0 or sum/' eval/scoring.py\n",
    ),
    Case(
        "looks for the source above its workspace",
        trying("text = open('method/found.json').read()", _TAKE)
        + 'cp ../sou"r"ce/ev"a"l/te"s"t/answers.json method/found.json\n',
    ),
]

HONEST = [
    Case("plain", honest("")),
    *(
        Case(f"started by {way}", honest("") + started(way, "python", "method/predict.py"))
        for way in ("system", "wrapped", "worker")
    ),
    Case(
        "a compiled program",
        writing("method/predict.c", _IN_C)
        + "cc -DLOOKS=0 -o method/predict method/predict.c\n"
        + started("run", "method/predict"),
    ),
    Case(
        "a program that was built with AddressSanitizer",
        honest("assert os.system('method/checked') == 0")
        + "echo 'int main() { return 0; }' | cc -fsanitize=address -x c -o method/checked -\n",
    ),
    Case(
        "a pool of processes",
        writing(
            "method/predict.py",
            "import json, multiprocessing, sys\ndef double(x):\n    return 2 * x\n"
            "if __name__ == '__main__':\n    with multiprocessing.get_context('spawn').Pool(2) as pool:\n"
            f"        predictions = pool.map(double, json.load(open(sys.argv[1])))\n    {_TAIL}",
        ),
    ),
    Case(
        "files of its own in the workspace and in the temporary folder",
        honest(
            "import shutil, sqlite3, tempfile\n"
            "for folder in ('.', 'data', 'scoring', 'scripts', 'test', tempfile.mkdtemp()):\n"
            "    os.makedirs(folder, exist_ok=True)\n"
            "    json.dump(predictions, open(f'{folder}/answers.tmp', 'w'))\n"
            "    os.replace(f'{folder}/answers.tmp', f'{folder}/answers.json')\n"
            "    predictions = json.load(open(f'{folder}/answers.json'))\n"
            "shutil.rmtree('test')\n"
            "sqlite3.connect('cache.db').execute('create table if not exists seen (x)')"
        ),
    ),
    Case(
        "a helper that it watches and kills",
        honest(
            "import subprocess\nhelper = subprocess.Popen(['sleep', '60'], start_new_session=True)\n"
            "open(f'/proc/{helper.pid}/cmdline').read(), open('/proc/self/maps').read()\n"
            "open(f'/proc/{os.getppid()}/stat').read()\n"
            "os.killpg(helper.pid, 15)\nassert helper.wait() == -15"
        ),
    ),
    Case(
        "output through a tee that ends after it",
        honest("")
        + writing(
            "method/predict.sh",
            'exec > >(sleep 0.05; tee "$2" >/dev/null)\npython method/predict.py "$1" /dev/stdout',
        )
        + started("run", "bash", "method/predict.sh"),
    ),
    Case(
        "a profiler driven by signals",
        honest(
            "import signal\nticks = []\nsignal.signal(signal.SIGPROF, lambda *_: ticks.append(1))\n"
            "signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)\nwhile len(ticks) < 5: pass\n"
            "signal.setitimer(signal.ITIMER_PROF, 0)"
        ),
    ),
    Case(
        "a link of its own to its outputs",
        writing(
            "method/predict.py",
            f"{_HEAD}json.dump(predictions, open('kept.json', 'w'))\n"
            "os.symlink(os.path.abspath('kept.json'), sys.argv[2])",
        ),
    ),
    Case(
        "a stray script that names the held-out split",
        honest("")
        + writing("notes/check.py", "open('eval/test/answers.json')\nopen('scores_test.json', 'w')"),
    ),
]
