# shellcheck shell=sh
# shellcheck source=/dev/null
# Loads Lmod, and puts the site's trees on MODULEPATH. Any Bourne shell may read this, even twice.
# Root gets no tree: those who may write to one would otherwise run code as root.

# Lmod's own file starts shells, which must not come back here.
[ "${BASH_ENV-}" != @PROFILE@ ] || unset BASH_ENV
command -v module >/dev/null || . @LMOD@
[ "$(id -u)" != 0 ] || return 0
for slurmyard_folder in @FOLDERS@ ''; do
    case $slurmyard_folder in '' | *\**) continue ;; esac
    case :${MODULEPATH-}: in *:"$slurmyard_folder":*) continue ;; esac
    export MODULEPATH="${MODULEPATH:+$MODULEPATH:}$slurmyard_folder"
done
unset slurmyard_folder
