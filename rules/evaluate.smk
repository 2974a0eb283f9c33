rule evaluate:
    input:
        sweep.view("test"),
        ancient(sweep.fetched),
    output:
        sweep.view("evaluate"),
    localrule: True
    retries: sweep.retries
    priority: 3
    params:
        run=sweep.arguments,
    shell:
        "exec {sweep.job} evaluate {params.run:q}"
