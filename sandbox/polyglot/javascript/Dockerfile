ARG BASE=debian:trixie-slim
FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        nodejs jest node-babel7 \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
