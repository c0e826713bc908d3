#!/bin/sh
# The `config_exec` of a GitLab runner's custom executor. It tells the runner that all jobs share one builds_dir,
# so that the runner gives each concurrent job its own checkout there.
echo '{"builds_dir_is_shared": true}'
