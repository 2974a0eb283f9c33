# These are local unless site.jobs sends them elsewhere, since compute nodes are often offline.
# Their outputs are markers, which Snakemake may delete.
rule fetch:
    output:
        sweep.fetched,
    priority: 4
    retries: sweep.retries
    localrule: sweep.is_local("fetch")
    resources:
        **sweep.resources("fetch"),
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} fetch {params.paper:q}"


rule image:
    output:
        sweep.image,
    priority: 4
    retries: sweep.retries
    localrule: sweep.is_local("image")
    resources:
        **sweep.resources("image"),
    shell:
        "exec {sweep.job} image"


rule software:
    input:
        ancient(sweep.fetched),
        ancient(sweep.built_image),
    output:
        sweep.software_built,
    priority: 4
    retries: sweep.retries
    localrule: sweep.is_local("software")
    resources:
        **sweep.resources("software"),
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} software {params.paper:q}"


rule download:
    input:
        ancient(sweep.fetched),
        ancient(sweep.built_image),
        ancient(sweep.before("download")),
    output:
        sweep.downloaded,
    priority: 4
    retries: sweep.retries
    localrule: sweep.is_local("download")
    resources:
        **sweep.resources("download"),
    params:
        paper=sweep.arguments,
    shell:
        "exec {sweep.job} download {params.paper:q}"
