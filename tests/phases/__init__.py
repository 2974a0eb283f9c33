"""Steps and commands of `sw`, each in a process of its own, without Snakemake."""
