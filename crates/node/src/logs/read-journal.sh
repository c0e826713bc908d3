#!/bin/bash
# Prints at most $1 lines of the journal. The other arguments are journalctl's.
journalctl "${@:2}" | head -n "$1"
# journalctl exits with 141, for SIGPIPE, once head has had enough.
((PIPESTATUS[0] == 0 || PIPESTATUS[0] == 141))
