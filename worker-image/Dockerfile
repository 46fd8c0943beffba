# The worker's own code, on top of a runtime image: a base in which install.sh has run.
# `cellblock image build` makes both. install.sh is not a step here, because it needs the
# operator's index and proxy credentials, and this builder would keep them in the image's history.
ARG RUNTIME
FROM ${RUNTIME}
COPY cellblock_worker /opt/cellblock/site-packages/cellblock_worker
RUN ["/opt/cellblock/bin/python", "-I", "-m", "cellblock_worker.preload"]
USER 10001:10001
