#!/bin/sh
# Gives a task a runtime folder and container storage of its job's own. The login host's runtime
# folder and bus, which the job inherits, are not on the node.

mkdir -p -m 700 "@FOLDER@" && [ -O "@FOLDER@" ] || exit 0
echo "export XDG_RUNTIME_DIR=@FOLDER@"
echo 'export CONTAINERS_STORAGE_CONF=@STORAGE@'
echo 'unset DBUS_SESSION_BUS_ADDRESS'
