ARG BASE=debian:trixie-slim
FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        default-jdk-headless junit5 libassertj-core-java librx-java libandroid-json-org-java \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
