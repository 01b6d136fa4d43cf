#!/bin/sh
# Runs the tests of the exercise in this folder. Status 97 means that it does not build.
export CARGO_TARGET_DIR=/tmp/target CARGO_PROFILE_DEV_DEBUG=0
cargo test --offline --quiet --no-run || exit 97
exec cargo test --offline --quiet -- --include-ignored --test-threads 1
