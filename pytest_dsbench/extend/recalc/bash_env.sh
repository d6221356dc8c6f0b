# bash reads this before each command, so that Python finds the modules in this folder.
export PYTHONPATH="$PYTHONPATH:${BASH_ENV%/*}"
