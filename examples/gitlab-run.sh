#!/bin/sh
# The `run_exec` of a GitLab runner's custom executor. $1 is the script of one stage of a job.
# The nodes cannot see that script's directory, so the script is sent over standard input.

# The runner signals this whole process group. pack forwards the signal, and this shell waits for pack.
trap : TERM
# shellcheck disable=SC2016 # The node's shell expands it.
slurmyard pack --cpus "${CUSTOM_ENV_CI_CPUS:-1}" --mem "${CUSTOM_ENV_CI_MEM:-1G}" \
    --time "${CUSTOM_ENV_CI_JOB_TIMEOUT:-3600}s" --chdir "$HOME" \
    -- sh -c 'cat >"$TMPDIR/stage" && exec bash --login "$TMPDIR/stage" </dev/null' <"$1"
code=$?
case $code in
    0) exit 0 ;;
    125) exit "$SYSTEM_FAILURE_EXIT_CODE" ;;
    *) echo $code >"${BUILD_EXIT_CODE_FILE:-/dev/null}" && exit "$BUILD_FAILURE_EXIT_CODE" ;;
esac
