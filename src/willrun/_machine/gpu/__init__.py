"""The host's GPUs, driver and CUDA toolkits."""
