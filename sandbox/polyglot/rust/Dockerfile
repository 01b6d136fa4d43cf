ARG BASE=debian:trixie-slim
FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cargo gcc libc6-dev librust-anyhow-dev librust-counter-dev librust-itertools-dev librust-num-bigint-dev \
        librust-num-traits-dev librust-permutohedron-dev librust-rand-dev librust-regex-dev librust-thiserror-dev \
        librust-time-dev \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
RUN mkdir -p /root/.cargo && printf '%s\n' '[source.crates-io]' 'replace-with = "debian"' '[source.debian]' \
    'directory = "/usr/share/cargo/registry"' > /root/.cargo/config.toml
