# Both are local, since compute nodes are often offline. Their outputs are markers, which Snakemake may delete.
rule fetch:
    output:
        sweep.fetched,
    priority: 4
    localrule: True
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} fetch {params.paper:q}"


rule image:
    output:
        sweep.image,
    priority: 4
    localrule: True
    shell:
        "exec {sweep.job} image"
