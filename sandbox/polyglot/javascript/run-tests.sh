#!/bin/sh
# Runs the tests of the exercise in this folder. Status 97 means that it does not build.
# The exercise's own Babel preset is not packaged. It compiles for the running Node, as this does.
babel='{"configFile": false, "presets": [["@babel/preset-env", {"targets": {"node": "current"}}]]}'
export NODE_PATH=/usr/share/nodejs
exec jest --runInBand --no-colors --config "{\"rootDir\": \"$PWD\", \"transform\": {\"[.]js\$\": [\"babel-jest\", $babel]}}"
