# One rule for each stage. A subject is a run's name, or `best` for its paper's best run.
# The outputs are markers; what a stage makes is in its run's record.
for stage in STAGES:

    rule:
        name:
            stage
        input:
            sweep.before_stage(stage),
            ancient(sweep.fetched),
            ancient(sweep.built_image),
            ancient(sweep.before("admit")),
        output:
            sweep.stage_ended(stage),
        retries: sweep.retries
        threads: sweep.cpus if stage == "ablations" else 1
        resources:
            **sweep.resources(stage),
        params:
            subject=sweep.subject,
        shell:
            "exec {sweep.job} {rule} {params.subject:q}"
