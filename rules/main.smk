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
        **sweep.resources("main"),
    params:
        run=sweep.arguments,
    shell:
        "exec {sweep.job} main {params.run:q}"
