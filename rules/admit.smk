# The paper's own method goes the way of a run, once, before any money is spent on the paper.
rule admit:
    input:
        ancient(sweep.fetched),
        ancient(sweep.built_image),
        ancient(sweep.before("admit")),
        ancient(sweep.anchors),
    output:
        sweep.admitted,
    priority: 4
    retries: sweep.retries
    threads: sweep.cpus
    resources:
        **sweep.resources("admit"),
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} admit {params.paper:q}"
