# For tasks in other formats, which come with an image of their own and without scores.
rule task_image:
    input:
        ancient(sweep.fetched),
    output:
        sweep.task_image,
    priority: 4
    retries: sweep.retries
    localrule: sweep.is_local("image")
    resources:
        **sweep.resources("image"),
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} task_image {params.paper:q}"


rule anchor:
    input:
        ancient(sweep.fetched),
        ancient(sweep.built_image),
        ancient(sweep.before("admit")),
    output:
        sweep.anchored,
    priority: 4
    retries: sweep.retries
    threads: sweep.cpus
    resources:
        **sweep.resources("anchor"),
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} anchor {params.paper:q}"
