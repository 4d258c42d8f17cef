//! `exec` under Slurm and Open MPI.
