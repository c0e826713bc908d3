#!/bin/bash
# Claims the submission by removing the marker file $1, and submits from the directory $2.
# The empty line separates the job's id from whatever the login profile printed.
/bin/rm -- "$1" && cd -- "$2" && shift 2 && echo && exec sbatch --parsable "$@"
