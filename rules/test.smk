rule test:
    input:
        sweep.view("main"),
        ancient(sweep.built_image),
    output:
        sweep.view("test"),
    priority: 2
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
        "exec {sweep.job} test {params.run:q}"
