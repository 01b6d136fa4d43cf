#!/bin/sh
# Runs the tests of the exercise in this folder. Status 97 means that it does not build.
build=/tmp/build
[ -f $build/Makefile ] || cmake -S . -B $build -DEXERCISM_RUN_ALL_TESTS=1 -G "Unix Makefiles" -Wno-deprecated > /dev/null || exit 97
make --silent -C $build "${PWD##*/}" || exit 97
exec "$build/${PWD##*/}"
