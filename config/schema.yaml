# The sweep file's schema, with the built-in plugins. scripts/config-reference generates it: don't edit it.
# It describes values that have their types, and each paper in its long form, as {id: "2502.13759"}.
$schema: https://json-schema.org/draft/2020-12/schema
expected: keys and values, with at least papers and agents
type: object
additionalProperties: false
properties:
  papers:
    expected: a list of papers, or the path of a CSV or TSV sheet
    type: array
    items:
      $ref: '#/$defs/Paper'
    minItems: 1
    description: The papers to run.
  agents:
    expected: 'labels with their settings, such as {opus: {cli: claude-code, model: claude-opus-4-6}}'
    type: object
    additionalProperties:
      $ref: '#/$defs/Agent'
    propertyNames:
      expected: up to 100 letters, digits, dots, hyphens and underscores, the first a letter or digit
      type: string
      pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)
    minProperties: 1
    description: The agents to compare.
  servers:
    expected: 'names with their settings, such as {qwen: {command: bash serve.sh $PORT, gpus: 2}}'
    type: object
    additionalProperties:
      $ref: '#/$defs/ModelServer'
    propertyNames:
      expected: up to 100 letters, digits, dots, hyphens and underscores, the first a letter or digit
      type: string
      pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)
    description: Model servers that the sweep starts while its agents need them.
  modes:
    expected: a list of different modes, such as [improve, innovate]
    type: array
    items:
      expected: improve or innovate
      enum:
      - improve
      - innovate
      - scratch
      type: string
    minItems: 1
    uniqueItems: true
    description: In `improve` the agent gets the paper's method, and in `innovate` not.
    default:
    - improve
    - innovate
  seeds:
    expected: a count up to 1000, such as 3, or a list of different seeds, such as [0, 1, 2]
    type:
    - integer
    - array
    items:
      expected: a whole number, 0 or more, without a leading zero (earlier releases took 010 for seed 8)
      type: integer
      minimum: 0
      namesRuns: true
    minimum: 1
    maximum: 1000
    minItems: 1
    uniqueItems: true
    description: The seeds of each paper, agent and mode.
    default:
    - 0
  stop_when_settled:
    expected: 'true, false, or settings such as {margin: 10, error_rate: 0.05}'
    type:
    - boolean
    - object
    if:
      type: object
    then:
      $ref: '#/$defs/StoppingRule'
    description: Start no more of an agent's runs once its comparisons are settled.
    usual: '`false`'
  data_dir:
    expected: a path
    type: string
    minLength: 1
    description: Holds sources, workspaces and records. Compute nodes must share it.
    default: data
  records_dir:
    expected: a path
    type: string
    minLength: 1
    description: Holds all but the workspaces.
    usual: '`data_dir`'
  results_dir:
    expected: a path
    type: string
    minLength: 1
    description: Holds the tables and the report.
    default: results
  drop_workspaces:
    expected: true or false
    type: boolean
    description: Remove each workspace once its run is final.
    default: false
  backend:
    expected: venv, apptainer, singularity, docker or podman
    enum:
    - venv
    - apptainer
    - singularity
    - docker
    - podman
    type: string
    plugins: sciworld.backends
    description: What the agents run in.
    default: venv
  confine:
    expected: true or false
    type: boolean
    description: With `false`, the `venv` backend is not confined, and agents' runs have the flag `unconfined`.
    default: true
  image:
    expected: the path of an image, or for Docker and Podman its tag
    type: string
    pattern: ^[^-]
    description: The agents' image.
    usual: built once
  base_image:
    expected: docker://NAME, or the path of an image, with apt in it
    type: string
    minLength: 1
    description: 'What that image is built on, and what stands in for a paper''s base: Debian or Ubuntu.'
    usual: '`docker://ubuntu:24.04`'
  image_clis:
    expected: a list of further CLIs for the image, such as [codex]
    type: array
    items:
      expected: claude-code, codex, gemini, opencode, pi, evoscientist, qwen, kimi or cursor
      enum:
      - claude-code
      - codex
      - gemini
      - opencode
      - pi
      - evoscientist
      - qwen
      - kimi
      - cursor
      type: string
      plugins: sciworld.agents
    description: Further CLIs for the image, as those that a `command` calls.
  container_args:
    expected: a list of arguments, such as [python3, /path/to/agent.py, "5"]
    type: array
    items:
      expected: text (put a number in quotes)
      type: string
    description: More arguments for the container runtime.
  bind_paths:
    expected: a list such as [/datasets:/home/user/shared/datasets]
    type: array
    items:
      expected: HOST:CONTAINER or HOST, without a comma, and with :rw at the end if it is to be writable
      type: string
      pattern: ^[^:,]+(:/[^:,]*)?(:r[ow])?$
    description: 'Mounts: `HOST:CONTAINER`, or `HOST` for a program to put on `PATH`. They are read-only unless they end in
      `:rw`. With `venv`, each is also at its own path.'
  passthrough_env:
    expected: a list of variable names, such as [HF_TOKEN]
    type: array
    items:
      expected: a variable's name
      type: string
      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
    description: Further variables for every agent and for a paper's own scripts. Their values are masked.
  preset:
    expected: quick, full, or the path of a YAML file
    type: string
    minLength: 1
    description: A file of [defaults](sweeps.md#presets) for `budget`, `resources`, `manuscript` and `writeup`.
  budget:
    $ref: '#/$defs/Budgets'
    description: What each run, and the sweep, may spend.
  checkpoints:
    $ref: '#/$defs/Checkpoints'
    description: Points of a run's budget at which [its method is measured too](checkpoints.md).
  recovery:
    $ref: '#/$defs/Recovery'
    description: How often a run is tried again in one call of the sweep.
  site:
    $ref: '#/$defs/Site'
    description: How jobs are asked for.
  prompts:
    $ref: '#/$defs/Prompts'
    description: Texts that replace the built-in prompts. Each is sent as it is.
  compute:
    expected: 'text, or {file: PATH}'
    type:
    - string
    - object
    if:
      type: object
    then:
      $ref: '#/$defs/TextFile'
    description: What the agent is told about its machine.
    usual: the paper's resources
  org:
    expected: up to 100 letters, digits, dots, hyphens and underscores, the first a letter or digit
    type: string
    pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)
    description: The GitHub organisation that arXiv ids are looked up in.
    usual: '`$SCIWORLD_ORG`, else `ScientistWorld`'
  notify:
    expected: a list of Apprise URLs, or of variables that hold one, such as ["${SLACK_URL}"]
    type:
    - string
    - array
    items:
      expected: an Apprise URL, or "${VARIABLE}"
      type: string
    description: Where to send news of the sweep.
  channel:
    $ref: '#/$defs/Channel'
    description: Where the controller takes commands, and sends answers and news.
  judge:
    $ref: '#/$defs/Judge'
    description: The model that scores conclusions, and assesses rubrics in prose.
  experiment_models:
    expected: 'names or patterns with their settings, such as {''gpt-4o*'': {}, gpt-4: {model: gpt-4.1}}'
    type: object
    additionalProperties:
      $ref: '#/$defs/ExperimentModel'
    propertyNames:
      expected: text
      type: string
    description: The models that an agent's experiments may ask, on a task that has such experiments.
    usual: all of each provider that has a key
  writeup:
    $ref: '#/$defs/Writeup'
    description: Ablations, a manuscript and its reviews for finished runs.
  manuscript:
    $ref: '#/$defs/Manuscript'
    description: The form of a write-up's manuscript.
  resources:
    $ref: '#/$defs/Resources'
    description: Defaults for every paper.
required:
- papers
- agents
$defs:
  Skill:
    expected: 'a folder, a URL, OWNER/REPO@SKILL or {git: URL, name: SKILL, commit: COMMIT}'
    type: object
    additionalProperties: false
    properties:
      path:
        expected: a path
        type: string
        minLength: 1
        description: A folder. It is pinned by its content.
      git:
        expected: a git URL
        type: string
        pattern: ^[^-\s]
        description: A repository, or the URL of a folder on GitHub, in place of `path`.
      name:
        expected: up to 100 letters, digits, dots, hyphens and underscores, the first a letter or digit
        type: string
        pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)
        description: One of several skills in the folder or the repository.
      commit:
        expected: 7 to 40 hexadecimal digits
        type: string
        pattern: ^[0-9a-fA-F]{7,40}$
        description: The commit to fetch.
        usual: the head, at the first call
  Server:
    expected: 'an MCP server, such as {command: [python3, notes.py]} or {url: ''https://example.org/mcp''}'
    type: object
    additionalProperties: false
    properties:
      transport:
        expected: stdio, http or sse
        enum:
        - stdio
        - http
        - sse
        type: string
        description: How it is reached. `http` is the streamable kind.
        usual: '`http` with a `url`, else `stdio`'
      command:
        expected: a list of arguments, such as [python3, /path/to/agent.py, "5"]
        type: array
        items:
          expected: text (put a number in quotes)
          type: string
        description: 'For `stdio`: the program and its arguments.'
      env:
        expected: 'variables for the server, such as {TOKEN: "${NOTES_TOKEN}"}'
        type: object
        additionalProperties:
          expected: text or a whole number
          type:
          - string
          - integer
        propertyNames:
          expected: a variable's name
          type: string
          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
        description: 'For `stdio`: further variables. Write a secret as `${NAME}`.'
      url:
        expected: an address, such as https://example.org/mcp
        type: string
        pattern: ^(https?://|\$\{)\S+$
        description: 'For `http` and `sse`: its address.'
      headers:
        expected: 'headers, such as {Authorization: "Bearer ${NOTES_TOKEN}"}'
        type: object
        additionalProperties:
          expected: text or a whole number
          type:
          - string
          - integer
        propertyNames:
          expected: text
          type: string
        description: 'For `http` and `sse`: headers for each request. Write a secret as `${NAME}`.'
      tools:
        expected: a list of names or globs, such as [search, "read_*"]
        type: array
        items:
          expected: a tool's name or a glob
          type: string
          minLength: 1
        minItems: 1
        description: The tools to offer, by name or glob. A call of any other is refused.
        default:
        - '*'
      expose_to:
        expected: a list of roles, such as [executor, reflector]
        type: array
        items:
          expected: executor or reflector
          enum:
          - executor
          - reflector
          type: string
        minItems: 1
        description: 'The roles that get it: `executor` does the work, and `reflector` plans a tree.'
        default:
        - executor
  Strategy:
    expected: 'a strategy''s name, or one with its settings, such as {name: tree, selection: uct}'
    type: object
    additionalProperties: false
    properties:
      name:
        expected: single, linear or tree
        enum:
        - single
        - linear
        - tree
        type: string
        plugins: sciworld.strategies
        description: The strategy.
      reflector:
        expected: 'an agent''s label, or its settings, such as {cli: codex, model: gpt-5.5}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/Agent'
        description: 'For `tree`: the agent that writes the plans.'
        usual: the agent itself
      workers:
        expected: a whole number from 1 to 64
        type: integer
        minimum: 1
        maximum: 64
        description: Candidates made side by side in each round. They share the job's CPUs, memory and GPUs.
        default: 1
      m:
        expected: a whole number from 1 to 20
        type: integer
        minimum: 1
        maximum: 20
        description: The children of a node.
        default: 3
      delta:
        expected: a number from 0 to 1, such as 0.05
        type: number
        format: finite
        minimum: 0
        maximum: 1
        description: A child that scores more than this below its parent's mean is pruned. 0 prunes nothing.
        default: 0.05
      selection:
        expected: bavt, uct, greedy or random
        enum:
        - bavt
        - uct
        - greedy
        - random
        type: string
        description: The rule that picks a child.
        default: bavt
      repeats:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Candidates made from each plan. The node takes the best.
        default: 1
      alpha_max:
        expected: a number, 0 or more, such as 3
        type: number
        format: finite
        minimum: 0
        description: The most that the exponent of `bavt` grows to as the budget is spent.
        usual: '`10`'
    required:
    - name
  Agent:
    expected: 'an agent''s settings, such as {cli: codex, model: gpt-5.5}'
    type: object
    additionalProperties: false
    properties:
      cli:
        expected: claude-code, codex, gemini, opencode, pi, evoscientist, command, paper, tuner, qwen, kimi, cursor, acp or
          recall
        enum:
        - claude-code
        - codex
        - gemini
        - opencode
        - pi
        - evoscientist
        - command
        - paper
        - tuner
        - qwen
        - kimi
        - cursor
        - acp
        - recall
        type: string
        plugins: sciworld.agents
        description: A model CLI, your own `command` or `acp` agent, or a control.
      model:
        expected: a model's name, such as claude-opus-4-6
        type: string
        pattern: ^[^-\s]\S*$
        description: The model. A model CLI needs it, since its default changes with its version. For one that speaks to any
          provider, `command` and `acp`, it is `PROVIDER/MODEL` or a name that tells its provider.
      effort:
        expected: none, minimal, low, medium, high, xhigh or max
        enum:
        - none
        - minimal
        - low
        - medium
        - high
        - xhigh
        - max
        type: string
        description: How hard the model thinks, where the CLI can set that.
      command:
        expected: a list of arguments, such as [python3, /path/to/agent.py, "5"]
        type: array
        items:
          expected: text (put a number in quotes)
          type: string
        description: The program and its arguments.
      env:
        expected: 'variables that are no secret, such as {CLAUDE_CODE_MAX_RETRIES: "3"}'
        type: object
        additionalProperties:
          expected: text or a whole number
          type:
          - string
          - integer
        propertyNames:
          expected: a variable's name
          type: string
          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
        description: Its variables. They are stored, so a name that looks like a secret is refused.
      price:
        $ref: '#/$defs/Price'
        description: What its model costs.
        usual: the list price
      budget:
        $ref: '#/$defs/Cap'
        description: A cap on all runs of this agent, if it has a model.
      max_parallel:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The most runs of this agent that work at once.
      server:
        expected: up to 100 letters, digits, dots, hyphens and underscores, the first a letter or digit
        type: string
        pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)
        description: The entry of `servers` that serves its model.
      base_url:
        expected: an address, such as http://gpu-node:8000/v1 or http://${SERVER}/v1
        type: string
        pattern: ^(https?://|(?=\$\{))([^\s$]|\$\{[A-Za-z_]\w*\})+$(?!\n)
        description: Another server. `${NAME}` in it is read when a job starts.
      api_key_env:
        expected: the name of the variable that holds the key, such as LAB_API_KEY
        type: string
        pattern: ^[A-Z_][A-Z0-9_]*$
        description: The variable that holds the key.
        usual: the provider's
      context_window:
        expected: a whole number of tokens from 1024, such as 32768
        type: integer
        minimum: 1024
        description: The tokens that its server holds.
      max_output:
        expected: a whole number of tokens, such as 4096
        type: integer
        minimum: 1
        description: The most tokens of one answer.
        usual: a quarter of `context_window`, up to 32,000
      temperature:
        expected: a number from 0 to 2
        type: number
        format: finite
        minimum: 0
        maximum: 2
        description: The temperature of its requests.
      request_timeout:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: How long its server may be silent in a request.
        usual: '`recovery.idle`'
      web_search:
        expected: true or false
        type: boolean
        description: Turn the CLI's web tools on, and the provider's.
        default: false
      skills:
        expected: a list of skills, such as [skills/profiling]
        type: array
        items:
          expected: 'a folder, a URL, OWNER/REPO@SKILL or {git: URL, name: SKILL, commit: COMMIT}'
          type:
          - string
          - object
          if:
            type: object
          then:
            $ref: '#/$defs/Skill'
          minLength: 1
        description: The skills that the CLI is given.
      mcp:
        expected: 'the path of an .mcp.json, or names with their servers, such as {notes: {command: [python3, notes.py]}}'
        type: object
        additionalProperties:
          $ref: '#/$defs/Server'
        propertyNames:
          expected: a name of up to 30 letters, digits and hyphens, the first a letter
          type: string
          pattern: ^[A-Za-z][A-Za-z0-9-]{0,29}$(?!\n)
        description: The MCP servers that the CLI is given.
      strategy:
        expected: 'a strategy''s name, or one with its settings, such as {name: tree, selection: uct}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/Strategy'
        description: 'How the main phase spends its budget: in one conversation, or in a search. `paper` has none.'
        usual: '`single`'
      memory:
        expected: the path of a file from sw memory collect
        type: string
        minLength: 1
        description: A file of lessons from earlier runs. The controls have none.
      trials:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: How many changes it tries. In a search each turn is one trial.
        default: 10
      auth_method:
        expected: the id of one of its auth methods
        type: string
        minLength: 1
        description: The method with which it is told to sign in.
      session_options:
        expected: 'its options by their ids, such as {mode: yolo}'
        type: object
        additionalProperties:
          expected: text or a whole number
          type:
          - string
          - integer
        propertyNames:
          expected: text
          type: string
        description: The options to set in each of its sessions.
      hosts:
        expected: a list of hosts, such as [api.example.org]
        type: array
        items:
          expected: a host's name, such as api.example.org
          type: string
          pattern: ^[\w*.-]+(:\d+)?$
        description: 'Without a `model`: the hosts at which it asks its own.'
    required:
    - cli
  Price:
    expected: 'dollars per million tokens, such as {input: 3, output: 15, cache_read: 0.3}'
    type: object
    additionalProperties: false
    properties:
      input:
        expected: dollars per million tokens, such as 0.3
        type: number
        format: finite
        minimum: 0
        description: The price of input tokens.
      output:
        expected: dollars per million tokens, such as 0.3
        type: number
        format: finite
        minimum: 0
        description: The price of output tokens.
      cache_read:
        expected: dollars per million tokens, such as 0.3
        type: number
        format: finite
        minimum: 0
        description: The price of input that was read from the cache.
      cache_write:
        expected: dollars per million tokens, such as 0.3
        type: number
        format: finite
        minimum: 0
        description: The price of input that was written to the cache.
    required:
    - input
    - output
  Cap:
    expected: 'a dollar cap, such as {usd: 5000}'
    type: object
    additionalProperties: false
    properties:
      usd:
        expected: a plain number such as 50 or 0.5, above 0
        type: number
        format: finite
        exclusiveMinimum: 0
        description: The dollars that all these runs may spend. It needs `budget.run.usd`.
    required:
    - usd
  Budgets:
    expected: 'caps, such as {run: {usd: 50}, sweep: {usd: 5000}}'
    type: object
    additionalProperties: false
    properties:
      run:
        $ref: '#/$defs/Budget'
        description: The caps of each run.
      sweep:
        $ref: '#/$defs/Cap'
        description: A cap on the whole sweep.
  Budget:
    expected: 'caps for each run, such as {usd: 50, tokens: 20000000, hours: 12, turns: 200}'
    type: object
    additionalProperties: false
    properties:
      usd:
        expected: a plain number such as 50 or 0.5, above 0
        type: number
        format: finite
        exclusiveMinimum: 0
        description: The cost of all model requests, in dollars.
      tokens:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Input, output and cached tokens.
      hours:
        expected: a plain number of hours above 0, such as 1.5, or a time such as 90min or 1:30:00
        type: number
        format: finite
        exclusiveMinimum: 0
        unit: hours
        description: Time in turns and in measuring a search's candidates, without queueing or waiting for the provider.
      turns:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Turns of the main phase that the agent ended, or the moves of a search.
        default: 200
      requests:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Requests that a model answered.
      fresh_tokens:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Tokens without the input that was read from the cache.
  Placement:
    expected: 'where the job runs, such as {partition: gpu}'
    type: object
    additionalProperties: false
    properties:
      account:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The account that is charged.
        usual: Slurm's
      partition:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The partition.
        usual: Slurm's
      qos:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The quality of service.
        usual: Slurm's
      constraint:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The features that a node must have.
      gpu_option:
        expected: gpus, gres, gpus-per-node, gpus-per-task or none
        enum:
        - gpus
        - gres
        - gpus-per-node
        - gpus-per-task
        - none
        type: string
        description: The option of sbatch that asks for GPUs.
        default: gpus
      gpu_type:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: Slurm's name of a GPU.
        usual: any
      cpu_option:
        expected: cpus-per-task, cpus-per-gpu or none
        enum:
        - cpus-per-task
        - cpus-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for CPUs.
        default: cpus-per-task
      memory_option:
        expected: mem, mem-per-cpu, mem-per-gpu or none
        enum:
        - mem
        - mem-per-cpu
        - mem-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for memory.
        default: mem
      sbatch_options:
        expected: a list of options for sbatch, such as [--reservation=course, --exclusive]
        type: array
        items:
          expected: one long option with its value, such as --reservation=course
          type: string
          pattern: ^--[a-z][a-z-]*(=[^\n\0]+)?$(?!\n)
        description: Further options for sbatch. Those of a kind of job are added to the common ones.
  Site:
    expected: 'your cluster''s settings, such as {account: my-lab, before_job: [module load apptainer]}'
    type: object
    additionalProperties: false
    properties:
      before_job:
        expected: a list of shell commands, such as [module load apptainer]
        type: array
        items:
          expected: a shell command (put it in quotes if it has a colon)
          type: string
        description: Bash commands that run before a fetch, a build, a download, an anchor, an admission, a main or test phase,
          a write-up's stage, and a model server.
      cache_dir:
        expected: a path
        type: string
        minLength: 1
        description: The folder for the base image's layers.
        usual: '`~/.apptainer`'
      temp_dir:
        expected: a path
        type: string
        minLength: 1
        description: The folder for each command's temporary files, and for building the image.
        usual: '`$TMPDIR`'
      max_queued:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The most of the sweep's jobs in the queue at once, without its controllers.
        default: 100
      min_free:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: No run starts while a disk has less free.
        default: 1024M
      jobs:
        $ref: '#/$defs/Jobs'
        description: Settings for one kind of job.
      account:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The account that is charged.
        usual: Slurm's
      partition:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The partition.
        usual: Slurm's
      qos:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The quality of service.
        usual: Slurm's
      constraint:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The features that a node must have.
      gpu_option:
        expected: gpus, gres, gpus-per-node, gpus-per-task or none
        enum:
        - gpus
        - gres
        - gpus-per-node
        - gpus-per-task
        - none
        type: string
        description: The option of sbatch that asks for GPUs.
        default: gpus
      gpu_type:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: Slurm's name of a GPU.
        usual: any
      cpu_option:
        expected: cpus-per-task, cpus-per-gpu or none
        enum:
        - cpus-per-task
        - cpus-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for CPUs.
        default: cpus-per-task
      memory_option:
        expected: mem, mem-per-cpu, mem-per-gpu or none
        enum:
        - mem
        - mem-per-cpu
        - mem-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for memory.
        default: mem
      sbatch_options:
        expected: a list of options for sbatch, such as [--reservation=course, --exclusive]
        type: array
        items:
          expected: one long option with its value, such as --reservation=course
          type: string
          pattern: ^--[a-z][a-z-]*(=[^\n\0]+)?$(?!\n)
        description: Further options for sbatch. Those of a kind of job are added to the common ones.
  Jobs:
    expected: 'settings for each kind of job, such as {gpu: {partition: gpu}, fetch: {partition: transfer}}'
    type: object
    additionalProperties: false
    properties:
      main:
        $ref: '#/$defs/Placement'
        description: A run's main phase, which has the paper's resources.
      test:
        $ref: '#/$defs/Placement'
        description: A run's test phase, an anchor or an admission.
      gpu:
        $ref: '#/$defs/Placement'
        description: Either of those, or a model server, where it asks for GPUs. This outranks `main` and `test`.
      reflect:
        $ref: '#/$defs/Allocation'
        description: The reflection of a run with GPUs, which it gives back first. It has the paper's memory, and up to 2
          CPUs and `1h`.
      controller:
        $ref: '#/$defs/Allocation'
        description: '`sw sweep --submit`, with 2 CPUs, `4G` and `12h`.'
      fetch:
        expected: 'a job''s settings, such as {partition: cpu, time: 4h}, or local'
        type:
        - object
        - string
        if:
          type: object
        then:
          $ref: '#/$defs/Allocation'
        pattern: ^local$
        description: Fetching a paper, with 1 CPU, `2G` and `1h`.
      download:
        expected: 'a job''s settings, such as {partition: cpu, time: 4h}, or local'
        type:
        - object
        - string
        if:
          type: object
        then:
          $ref: '#/$defs/Allocation'
        pattern: ^local$
        description: A paper's data steps, and its software unless `image` is set, with 2 CPUs, `8G` and `6h`.
      image:
        expected: 'a job''s settings, such as {partition: cpu, time: 4h}, or local'
        type:
        - object
        - string
        if:
          type: object
        then:
          $ref: '#/$defs/Allocation'
        pattern: ^local$
        description: Building the image, and if this is set each paper's software, with 2 CPUs, `8G` and `1h`.
  Allocation:
    expected: 'a job''s settings, such as {partition: cpu}'
    type: object
    additionalProperties: false
    properties:
      account:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The account that is charged.
        usual: Slurm's
      partition:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The partition.
        usual: Slurm's
      qos:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The quality of service.
        usual: Slurm's
      constraint:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The features that a node must have.
      gpu_option:
        expected: gpus, gres, gpus-per-node, gpus-per-task or none
        enum:
        - gpus
        - gres
        - gpus-per-node
        - gpus-per-task
        - none
        type: string
        description: The option of sbatch that asks for GPUs.
        default: gpus
      gpu_type:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: Slurm's name of a GPU.
        usual: any
      cpu_option:
        expected: cpus-per-task, cpus-per-gpu or none
        enum:
        - cpus-per-task
        - cpus-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for CPUs.
        default: cpus-per-task
      memory_option:
        expected: mem, mem-per-cpu, mem-per-gpu or none
        enum:
        - mem
        - mem-per-cpu
        - mem-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for memory.
        default: mem
      sbatch_options:
        expected: a list of options for sbatch, such as [--reservation=course, --exclusive]
        type: array
        items:
          expected: one long option with its value, such as --reservation=course
          type: string
          pattern: ^--[a-z][a-z-]*(=[^\n\0]+)?$(?!\n)
        description: Further options for sbatch. Those of a kind of job are added to the common ones.
      cpus:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The job's CPUs.
        usual: by its kind
      memory:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: The job's memory.
        usual: by its kind
      time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The job's wall time.
        usual: by its kind
  Prompts:
    expected: 'texts that replace the built-in ones, such as {improve: {file: improve.md}}'
    type: object
    additionalProperties: false
    properties:
      system:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: Begins a run's first prompt. An empty one is left out.
      improve:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: Follows it in the mode `improve`.
      innovate:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: Follows it in the mode `innovate`.
      continue:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: Begins each later turn.
      reflect:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: Asks for a reflection once the work is frozen.
      test:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: Has the agent run the held-out evaluator, with `self_report`.
      executor:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: In a search, tells the executor its role.
      reflector:
        expected: 'text, or {file: PATH}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/TextFile'
        description: In a search, tells the reflector its role.
  TextFile:
    expected: 'text, or {file: PATH}'
    type: object
    additionalProperties: false
    properties:
      file:
        expected: a path
        type: string
        minLength: 1
        description: The file that holds the text.
    required:
    - file
  Writeup:
    expected: 'what follows a run, such as {stages: [ablations, analysis, paper, review, revision]}'
    type: object
    additionalProperties: false
    properties:
      stages:
        expected: a list of different stages, such as [ablations, paper]
        type: array
        items:
          expected: ablations, analysis, paper, review or revision
          enum:
          - ablations
          - analysis
          - paper
          - review
          - revision
          type: string
        minItems: 1
        uniqueItems: true
        description: The stages to do. `review` needs `paper`, and `revision` needs `review`.
      runs:
        expected: all or best
        enum:
        - all
        - best
        type: string
        description: With `best`, only each paper's run with the highest relative gain on the visible split is written up,
          once all its runs are final.
        default: all
      agent:
        expected: 'an agent''s label, or its settings, such as {cli: codex, model: gpt-5.5}'
        type:
        - string
        - object
        if:
          type: object
        then:
          $ref: '#/$defs/Agent'
        description: The writer. The tuner's runs need one, and the `paper` control is not written up.
        usual: the run's own
      budget:
        $ref: '#/$defs/Budget'
        description: The caps of one run's stages together, and `turns` for each.
        usual: a run's
      variants:
        expected: a whole number from 1 to 20
        type: integer
        minimum: 1
        maximum: 20
        description: The most ablations.
        default: 3
      replications:
        expected: a whole number from 1 to 20
        type: integer
        minimum: 1
        maximum: 20
        description: How often each ablation is measured.
        default: 3
      analyses:
        expected: a whole number from 1 to 20
        type: integer
        minimum: 1
        maximum: 20
        description: The most analyses.
        default: 3
      reviews:
        expected: a whole number from 1 to 20
        type: integer
        minimum: 1
        maximum: 20
        description: The number of reviews.
        default: 3
      repairs:
        expected: a whole number from 0 to 20
        type: integer
        minimum: 0
        maximum: 20
        description: How often the writer is sent back with the harness's objections.
        default: 3
    required:
    - stages
  Paper:
    expected: 'an arXiv id, {path: FOLDER}, {id: NAME, git: URL} or {search: WORDS}'
    type: object
    additionalProperties: false
    properties:
      gpus:
        expected: a whole number, 0 or more
        type: integer
        minimum: 0
        description: The GPUs of one job.
        default: 0
      cpus:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The CPUs of one job.
        default: 2
      memory:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: The memory of one job.
        default: 8192M
      max_memory:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: The most that a Slurm job gets after running out of memory.
        usual: 4 times `memory`
      time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The wall time of one Slurm job. A longer run goes on in the next job.
        default: 43200s
      evaluator_time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The limit for one call of an evaluator, of `setup.sh` or of a data step.
        default: 21600s
      share_data:
        expected: true or false
        type: boolean
        description: Share the paper's data between its runs, in place of a copy for each.
        default: true
      admit:
        expected: true or false
        type: boolean
        description: Run the paper's own method before any paid run.
        default: true
      id:
        expected: an arXiv id or a name
        type: string
        minLength: 1
        description: An arXiv id in any spelling, or a name. Zeros that YAML or a spreadsheet dropped are put back.
        usual: the folder's or repository's name
      path:
        expected: a path
        type: string
        minLength: 1
        description: A folder with an environment, a task of another format, or a suite of them. Its `normalization/` holds
          the coefficients.
      git:
        expected: a git URL
        type: string
        pattern: ^[^-\s]
        description: A repository. The coefficients come from its `normalization` branch.
      commit:
        expected: 7 to 40 hexadecimal digits
        type: string
        pattern: ^[0-9a-fA-F]{7,40}$
        description: The commit to fetch.
        usual: the head, when first fetched
      test_network:
        expected: true or false
        type: boolean
        description: Let the evaluators use the network.
        default: false
      self_report:
        expected: true or false
        type: boolean
        description: Where measuring yields nothing, let the agent run the held-out evaluator. Such a run is flagged.
        default: false
      image:
        expected: the path of an image, or for Docker and Podman its tag
        type: string
        pattern: ^[^-]
        description: This paper's own image.
        usual: the sweep's
      network:
        expected: packages, true, false, or a list such as [packages, '*.example.org', 'localhost:8000']
        type:
        - boolean
        - array
        - string
        items:
          expected: a host's name, without https://
          type: string
          pattern: ^[\w.*-]+(:\d+)?$
        pattern: ^packages$
        description: What the agent may reach besides its model.
        default:
        - packages
      agent_time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: A cap on each run's hours on this paper, beside `budget.run.hours`.
      submission:
        expected: the files that are the agent's to write, such as [scripts/predict.sh]
        type:
        - string
        - array
        items:
          expected: a path in the workspace, such as scripts/predict.sh
          type: string
          pattern: \S
        pattern: \S
        description: The files that are the agent's, where the evaluator leaves that open. Folders and `*` work too.
        usual: found
      prepare:
        expected: the commands that make the data, such as [bash scripts/prepare_data.sh]
        type:
        - string
        - array
        items:
          expected: a command, such as bash scripts/prepare_data.sh
          type: string
          pattern: \S
        pattern: \S
        description: The commands that make its data, after `download.sh`.
        usual: found
      notes:
        expected: text
        type: string
        description: Any text. It has no effect.
      search:
        expected: words to look for, such as graph
        type: string
        description: Makes the entry a query, for the catalogue's papers with every word in their id, title or topics.
      min_milestone:
        expected: none, method_runs, core_claim, core_claim_plus, secondary_claims, majority, near_complete or full
        enum:
        - none
        - method_runs
        - core_claim
        - core_claim_plus
        - secondary_claims
        - majority
        - near_complete
        - full
        type: string
        description: Makes it a query, for the papers that reproduce at least this much.
      has_fni:
        expected: true or false
        type: boolean
        description: Makes it a query, for the papers with (or without) published coefficients for one of the sweep's modes.
          This takes a request or two a paper, so set a GitHub token.
      limit:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Makes it a query, for the first so many, the most complete first.
  ModelServer:
    expected: 'a server''s settings, such as {command: bash serve.sh $PORT, gpus: 2}'
    type: object
    additionalProperties: false
    properties:
      command:
        expected: a line for bash, such as vllm serve Qwen/Qwen3-32B --host 127.0.0.1 --port $PORT, or its arguments
        type:
        - string
        - array
        items:
          expected: text (put a number in quotes)
          type: string
        description: It runs in the project's folder, and must listen at 127.0.0.1 on `$PORT`.
      gpus:
        expected: a whole number, 0 or more
        type: integer
        minimum: 0
        description: The GPUs of one replica.
        default: 0
      cpus:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The CPUs of one replica's job.
        default: 4
      memory:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: The memory of one replica's job.
        default: 32768M
      time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The wall time of one job. Another job takes over in time.
        default: 43200s
      replicas:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The most copies of the server that share the runs.
        default: 1
      before_job:
        expected: a list of shell commands, such as [module load apptainer]
        type: array
        items:
          expected: a shell command (put it in quotes if it has a colon)
          type: string
        description: Bash commands that run after the site's, and are not pinned.
      passthrough_env:
        expected: a list of variable names, such as [HF_TOKEN]
        type: array
        items:
          expected: a variable's name
          type: string
          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
        description: Variables of `.env` that the server gets, and no agent. Their values are masked.
      health:
        expected: a path, such as /health
        type: string
        pattern: ^/[!-~]*$(?!\n)
        description: The path that answers with status 200 once the model is loaded.
        default: /health
      start_time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: How long the model may take to load.
        default: 1800s
      hang_time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: How long it may send nothing while requests wait.
        default: 1800s
      idle_time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: How long it lives on without a controller, once no run is at work on it.
        default: 180s
      account:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The account that is charged.
        usual: Slurm's
      partition:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The partition.
        usual: Slurm's
      qos:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The quality of service.
        usual: Slurm's
      constraint:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: The features that a node must have.
      gpu_option:
        expected: gpus, gres, gpus-per-node, gpus-per-task or none
        enum:
        - gpus
        - gres
        - gpus-per-node
        - gpus-per-task
        - none
        type: string
        description: The option of sbatch that asks for GPUs.
        default: gpus
      gpu_type:
        expected: a name as sbatch takes it, without spaces (put a number in quotes)
        type: string
        pattern: ^[^-\s]\S*$(?!\n)
        description: Slurm's name of a GPU.
        usual: any
      cpu_option:
        expected: cpus-per-task, cpus-per-gpu or none
        enum:
        - cpus-per-task
        - cpus-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for CPUs.
        default: cpus-per-task
      memory_option:
        expected: mem, mem-per-cpu, mem-per-gpu or none
        enum:
        - mem
        - mem-per-cpu
        - mem-per-gpu
        - none
        type: string
        description: The option of sbatch that asks for memory.
        default: mem
      sbatch_options:
        expected: a list of options for sbatch, such as [--reservation=course, --exclusive]
        type: array
        items:
          expected: one long option with its value, such as --reservation=course
          type: string
          pattern: ^--[a-z][a-z-]*(=[^\n\0]+)?$(?!\n)
        description: Further options for sbatch. Those of a kind of job are added to the common ones.
    required:
    - command
  StoppingRule:
    expected: 'true, false, or settings such as {margin: 10, error_rate: 0.05}'
    type: object
    additionalProperties: false
    properties:
      margin:
        expected: a number of FNI points above 0, such as 10
        type: number
        format: finite
        exclusiveMinimum: 0
        description: Two agents are also settled once they are this close in FNI.
      error_rate:
        expected: a share from 0.001 to 0.2, such as 0.05
        type: number
        format: finite
        minimum: 0.001
        maximum: 0.2
        description: The chance of any wrong verdict, over all comparisons and looks.
        default: 0.05
      seed:
        expected: a whole number, 0 or more
        type: integer
        minimum: 0
        description: Gives the papers their random order.
        default: 0
      looks:
        expected: a whole number from 2 to 50
        type: integer
        minimum: 2
        maximum: 50
        description: How often the results are tested.
        default: 20
      ahead:
        expected: a whole number from 0 to 50
        type: integer
        minimum: 0
        maximum: 50
        description: Runs may start for this many looks beyond the next. More is quicker, and saves less.
        default: 1
  Checkpoints:
    expected: 'points of a run''s budget, such as {usd: [5, 10, 20], hours: [1, 4]}'
    type: object
    additionalProperties: false
    properties:
      usd:
        expected: a list of up to 20 different amounts, such as [5, 10, 20]
        type: array
        items:
          expected: a plain number such as 50 or 0.5, above 0
          type: number
          format: finite
          exclusiveMinimum: 0
        maxItems: 20
        uniqueItems: true
        description: Points in dollars.
      tokens:
        expected: a list of up to 20 different amounts, such as [1000000, 5000000]
        type: array
        items:
          expected: a whole number, 1 or more
          type: integer
          minimum: 1
        maxItems: 20
        uniqueItems: true
        description: Points in tokens.
      hours:
        expected: a list of up to 20 different amounts, such as [30min, 1, 4]
        type: array
        items:
          expected: a plain number of hours above 0, such as 1.5, or a time such as 90min or 1:30:00
          type: number
          format: finite
          exclusiveMinimum: 0
          unit: hours
        maxItems: 20
        uniqueItems: true
        description: Points in hours.
      max_size:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: The most disk that a run's copies may take, with one whole copy of its workspace.
        default: 51200M
  Recovery:
    expected: 'limits on trying again, such as {failures: 3, idle: 1h}'
    type: object
    additionalProperties: false
    properties:
      failures:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Failed attempts at a phase, crashes of an agent in a row, or jobs that the site cancelled.
        default: 3
      interruptions:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Kills of a job or of an agent, or crashes of a CLI with no finished turn between them.
        default: 20
      provider_failures:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: Turns in a row that a rate limit or an outage ended, or jobs in a row given back for them.
        default: 12
      first_wait:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The first wait of the back-off, which then doubles.
        default: 10s
      longest_wait:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The longest wait of the back-off.
        default: 300s
      idle:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: How long a turn may show no output and use no processor time.
        default: 3600s
  Channel:
    expected: '{ntfy: ADDRESS}, or {slack: CHANNEL_ID, senders: [MEMBER_ID]}'
    type: object
    additionalProperties: false
    properties:
      ntfy:
        expected: a topic's address without a login, such as https://ntfy.example.org/sweeps
        type: string
        pattern: ^(https://[^\s/@?#$]+|http://(127\.0\.0\.1|localhost)(:\d+)?)(/[\w.-]+)*/[\w-]{1,64}/?$(?!\n)
        description: A topic that its server closes to all who have no token.
      slack:
        expected: a channel's ID from its details in Slack, such as C0123ABCD
        type: string
        pattern: ^[CDG][A-Z0-9]{2,20}$
        description: A channel that the bot is a member of, in place of `ntfy`.
      senders:
        expected: a list of member IDs, such as [U0123ABCD]
        type: array
        items:
          expected: a member's ID from their profile in Slack, such as U0123ABCD
          type: string
          pattern: ^[UW][A-Z0-9]{2,20}$
        description: 'For `slack`: who may give commands. Without any, the channel only gets news.'
      token_env:
        expected: the name of the variable that holds the token, such as NTFY_TOKEN
        type: string
        pattern: ^[A-Z_][A-Z0-9_]*$
        description: The variable that holds the token.
        usual: '`NTFY_TOKEN` or `SLACK_BOT_TOKEN`'
      poll:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: How often the controller asks for new messages.
        default: 15s
  Judge:
    expected: 'a model with its settings, such as {model: gpt-4.1}'
    type: object
    additionalProperties: false
    properties:
      base_url:
        expected: an address, such as http://gpu-node:8000/v1 or http://${SERVER}/v1
        type: string
        pattern: ^(https?://|(?=\$\{))([^\s$]|\$\{[A-Za-z_]\w*\})+$(?!\n)
        description: Another server. `${NAME}` in it is read when a job starts.
      api_key_env:
        expected: the name of the variable that holds the key, such as LAB_API_KEY
        type: string
        pattern: ^[A-Z_][A-Z0-9_]*$
        description: The variable that holds the key.
        usual: the provider's
      price:
        $ref: '#/$defs/Price'
        description: What the model costs.
        usual: the list price
      model:
        expected: a model's name, such as claude-opus-4-6
        type: string
        pattern: ^[^-\s]\S*$
        description: The model, as `PROVIDER/MODEL` or a name that tells its provider.
      temperature:
        expected: a number from 0 to 2
        type: number
        format: finite
        minimum: 0
        maximum: 2
        description: The temperature of its requests. Some models take only 1.
        default: 0.0
      max_output:
        expected: a whole number of tokens, such as 4096
        type: integer
        minimum: 1
        description: The most tokens of one answer, with its reasoning.
        default: 8000
      usd:
        expected: a plain number such as 50 or 0.5, above 0
        type: number
        format: finite
        exclusiveMinimum: 0
        description: The dollars that it may spend on one run, and on the trial for one task.
        default: 2.0
      requests:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The requests that it may answer for the same. A conclusion takes about 3.
        default: 60
      guides_search:
        expected: true or false
        type: boolean
        description: Let a search learn its candidates' scores from the judge.
        default: false
    required:
    - model
  ExperimentModel:
    expected: '{} for the model of that name, or settings such as {model: gpt-4o-mini}'
    type: object
    additionalProperties: false
    properties:
      base_url:
        expected: an address, such as http://gpu-node:8000/v1 or http://${SERVER}/v1
        type: string
        pattern: ^(https?://|(?=\$\{))([^\s$]|\$\{[A-Za-z_]\w*\})+$(?!\n)
        description: Another server. `${NAME}` in it is read when a job starts.
      api_key_env:
        expected: the name of the variable that holds the key, such as LAB_API_KEY
        type: string
        pattern: ^[A-Z_][A-Z0-9_]*$
        description: The variable that holds the key.
        usual: the provider's
      price:
        $ref: '#/$defs/Price'
        description: What the model costs.
        usual: the list price
      model:
        expected: a model's name, such as claude-opus-4-6
        type: string
        pattern: ^[^-\s]\S*$
        description: The model that answers in its place.
        usual: the one asked for
  Manuscript:
    expected: 'a manuscript''s form, such as {page_size: letter, max_pages: 8}'
    type: object
    additionalProperties: false
    properties:
      page_size:
        expected: a4, A4, letter or Letter
        enum:
        - a4
        - A4
        - letter
        - Letter
        type: string
        description: The size of a page.
        default: a4
      font_size:
        expected: a whole number from 10 to 12
        type: integer
        minimum: 10
        maximum: 12
        description: The size of the text, in points.
        default: 11
      max_pages:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The most pages of the writer's text, with the tables and figures that it places.
      concept_figure:
        expected: true or false
        type: boolean
        description: Let the writer draw one illustration in TikZ.
        default: true
  Resources:
    expected: 'every paper''s defaults, such as {gpus: 1, cpus: 8, memory: 32G, time: 12h}'
    type: object
    additionalProperties: false
    properties:
      gpus:
        expected: a whole number, 0 or more
        type: integer
        minimum: 0
        description: The GPUs of one job.
        default: 0
      cpus:
        expected: a whole number, 1 or more
        type: integer
        minimum: 1
        description: The CPUs of one job.
        default: 2
      memory:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: The memory of one job.
        default: 8192M
      max_memory:
        expected: a size with its unit, such as 500M or 32G
        type: string
        format: size
        description: The most that a Slurm job gets after running out of memory.
        usual: 4 times `memory`
      time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The wall time of one Slurm job. A longer run goes on in the next job.
        default: 43200s
      evaluator_time:
        expected: a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00
        type: string
        format: time-span
        description: The limit for one call of an evaluator, of `setup.sh` or of a data step.
        default: 21600s
      share_data:
        expected: true or false
        type: boolean
        description: Share the paper's data between its runs, in place of a copy for each.
        default: true
      admit:
        expected: true or false
        type: boolean
        description: Run the paper's own method before any paid run.
        default: true
