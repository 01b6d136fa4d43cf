#!/bin/sh
# Runs the tests of the exercise in this folder. Status 97 means that it does not build.
export PYTHONDONTWRITEBYTECODE=1
python3 -c 'import glob; [compile(open(path, "rb").read(), path, "exec") for path in glob.glob("*.py")]' || exit 97
command -v pytest > /dev/null && exec pytest -q -p no:cacheprovider
exec python3 -m unittest discover -p '*_test.py'
