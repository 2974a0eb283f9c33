"""What Snakemake and the controller decide, in whole sweeps on this machine."""
