rule evaluate:
    input:
        sweep.view("test"),
        ancient(sweep.fetched),
    output:
        sweep.view("evaluate"),
    priority: 3
    retries: sweep.retries
    localrule: True
    params:
        run=sweep.arguments,
    shell:
        "exec {sweep.job} evaluate {params.run:q}"
