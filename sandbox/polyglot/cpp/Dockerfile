ARG BASE=debian:trixie-slim
FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        g++ make cmake libboost-date-time-dev \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
