# The one image of compose.yaml: Redis, the API and nodes all run from it.
# It has few steps, because on some storage drivers each one reads the whole image.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# scripts/compose gives a base in which install.sh has run already, with the operator's index and
# proxy settings. As build arguments, those would stay in the image's history.
COPY requirements.lock requirements-dev.lock worker-image/prelude.sh server-image/install.sh /cellblock-build/
RUN cd /cellblock-build && if [ -d /opt/cellblock-server ]; then rm ./*; \
    else touch environment apt.conf && sh /cellblock-build/install.sh; fi

# A change to the source repeats only these two steps, and they download nothing.
COPY . /usr/src/cellblock
RUN umask 022 && cd /usr/src/cellblock && chmod -R a+rX . \
    && PYTHONPATH=/opt/cellblock-server/builder /opt/cellblock-server/bin/python -m pip install \
        --quiet --no-index --no-deps --no-build-isolation --no-cache-dir . \
    && install server-image/bin/* /usr/local/bin/
