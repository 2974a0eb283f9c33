rule setup:
    input:
        ancient(sweep.fetched),
        ancient(sweep.before("setup")),
        ancient(sweep.anchors),
    output:
        sweep.view("setup"),
    retries: sweep.retries
    localrule: True
    params:
        run=sweep.arguments,
    shell:
        "exec {sweep.job} setup {params.run:q}"
