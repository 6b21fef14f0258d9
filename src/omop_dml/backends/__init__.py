"""The engines. Database drivers are imported here and nowhere else."""
