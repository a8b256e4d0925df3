"""Many machines: profiles, Slurm and Kubernetes."""
