#!/bin/sh
# Runs from PAM as a user logs in, and never fails the login.

export PATH=@PATH@
umask 022
@LINES@
exit 0
