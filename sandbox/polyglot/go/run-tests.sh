#!/bin/sh
# Runs the tests of the exercise in this folder. Status 97 means that it does not build.
export GOPROXY=off GOTOOLCHAIN=local
go test -c -o /dev/null . || exit 97
exec go test ./...
