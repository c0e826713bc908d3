#!/bin/sh
# The `config_exec` of a GitLab runner's custom executor. All jobs see one builds_dir, on a share. Told so,
# the runner gives each job that runs at the same time a checkout of its own there.
echo '{"builds_dir_is_shared": true}'
