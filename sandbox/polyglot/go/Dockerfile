ARG BASE=debian:trixie-slim
FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        golang-go \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
# Else every trial would compile the standard library.
RUN go build std
