"""What plugrad loads, in every program. Only importing `plugrad_mpi` makes a program an MPI job."""
