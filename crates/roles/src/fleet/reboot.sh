#!/bin/sh
# Slurm's RebootProgram on an elastic node.

case $(sinfo --all --noheader --nodes=@NODE@ --format=%E) in
'reimage : '*) ;; # The daemon replaces this machine.
*) exec systemctl reboot ;;
esac
