#!/bin/sh
# Runs the node's health checks, from HealthCheckProgram.

# slurmd runs this before it registers, and its folder goes when it stops. Later checks are the agent's.
mkdir /run/slurmd/checked 2>/dev/null || exit 0
exec @BINARY@ internal check-node joining
