# The worker's own code, on top of a runtime image: a base in which install.sh has run.
# `cellblock image build` makes both. install.sh is not a step here, because it needs the
# operator's index and proxy credentials, and this builder would keep them in the image's history.
ARG RUNTIME
FROM ${RUNTIME}
COPY cellblock_worker /opt/cellblock/site-packages/cellblock_worker
# The root is read-only in a sandbox, so what is not compiled now is compiled at every start.
RUN ["/opt/cellblock/bin/python", "-I", "-c", "import compileall; compileall.compile_dir('/opt/cellblock/site-packages/cellblock_worker', quiet=1)"]
USER 10001:10001
