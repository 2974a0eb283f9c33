rule setup:
    input:
        ancient(sweep.fetched),
    output:
        sweep.view("setup"),
    localrule: True
    retries: sweep.retries
    params:
        run=sweep.arguments,
    shell:
        "exec {sweep.job} setup {params.run:q}"
