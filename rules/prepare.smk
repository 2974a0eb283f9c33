# Both are local, since compute nodes are often offline. Their outputs are markers, which Snakemake may delete.
rule fetch:
    output:
        sweep.fetched,
    localrule: True
    priority: 4
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} fetch {params.paper:q}"


rule image:
    output:
        sweep.image,
    localrule: True
    priority: 4
    shell:
        "exec {sweep.job} image"
