rule main:
    input:
        sweep.view("setup"),
        ancient(sweep.built_image),
    output:
        sweep.view("main"),
    priority: 1
    retries: sweep.retries
    threads: sweep.cpus
    resources:
        cpus_per_task=sweep.cpus,
        gpu=sweep.gpus,
        mem_mb=sweep.memory,
        runtime=sweep.minutes,
    params:
        run=sweep.arguments,
    shell:
        "exec {sweep.job} main {params.run:q}"
