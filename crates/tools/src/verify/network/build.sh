#!/bin/sh
# Compiles the MPI program whose source is on standard input, as `ping` in the folder $1.
cd "$1" && cat >ping.c && PATH=$PATH:/usr/lib64/openmpi/bin mpicc -std=gnu11 -O2 -o ping ping.c
