# shellcheck shell=sh
# Runs HPL, or HPC Challenge, which has it inside. Takes the program, its input, and 1 if nodes share their cores.
printf '%s' "$2" | tee hpccinf.txt >HPL.dat
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 BLIS_NUM_THREADS=1
[ "$3" = 0 ] || export OMPI_MCA_mpi_yield_when_idle=1
"$1" >out </dev/null
ended=$?
quiet
grep -hsE '^W[RC]|PASSED$|FAILED$' out hpccoutf.txt
[ "$ended" = 0 ] || grep -hs ERROR out hpccoutf.txt >&2
exit "$ended"
