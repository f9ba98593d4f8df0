"""Workers as a Slurm job array, and a job after it that merges and validates."""
