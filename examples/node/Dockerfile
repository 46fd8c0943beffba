# Debian's Node.js. Cellblock adds its worker on top the first time that a policy names the image.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends nodejs \
    && rm -rf /var/lib/apt/lists/*
