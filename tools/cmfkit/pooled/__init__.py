"""Training several stages at once on one GPU, from pools of simulated patches that the CPU keeps renewing."""
