# metaopt in a container. It needs no privileges there: see docs/sandbox.md.
ARG BASE=python:3.11-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git libseccomp2 \
    && rm -rf /var/lib/apt/lists/*

# For example, --build-arg EXTRAS="[local]".
ARG EXTRAS=""
COPY . /usr/src/metaopt
RUN python3 -m venv /opt/metaopt \
    && /opt/metaopt/bin/pip install --no-cache-dir \
        --constraint /usr/src/metaopt/constraints.txt "/usr/src/metaopt${EXTRAS}"

# HOME must be writable for whichever user the container is run as.
ENV PATH=/opt/metaopt/bin:$PATH HOME=/tmp
WORKDIR /work
ENTRYPOINT ["metaopt"]
CMD ["--help"]
