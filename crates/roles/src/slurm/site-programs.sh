#!/bin/sh
# Runs the programs that match the site's own value of a key such as Prolog.

IFS=; programs='@PATTERN@'
for program in $programs; do "$program" || @ON_FAILURE@; done
