ARG BASE=debian:trixie-slim
FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        g++ make cmake libboost-date-time-dev \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
# Compiling Catch's main takes most of a test run, and it is the same in every exercise.
COPY test /opt/catch
RUN g++ -std=c++17 -c /opt/catch/tests-main.cpp -o /opt/catch/main.o \
    && printf '%s\n' '#!/bin/sh' 'case "$*" in *test/tests-main.cpp) ;; *) exec "$@" ;; esac' \
        'while [ "$1" != -o ]; do shift; done' 'exec cp /opt/catch/main.o "$2"' > /opt/catch/launch \
    && chmod +x /opt/catch/launch
ENV CMAKE_CXX_COMPILER_LAUNCHER=/opt/catch/launch
