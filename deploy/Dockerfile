# One image for the coordinator, the Prefect server, the Dask scheduler and the workers. Build it from the project's root.
ARG BASE=python:3.11-bookworm
FROM ${BASE}

# `cluster` alone is enough for workers. TORCH_INDEX may name an index with a CPU build of torch, which is far smaller.
ARG EXTRAS=cluster,train
ARG TORCH_INDEX=""
COPY . /opt/source
RUN python3 -m venv /opt/flywheel \
    && /opt/flywheel/bin/pip install --no-cache-dir --constraint /opt/source/constraints.txt \
        ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} "/opt/source[${EXTRAS}]" \
    && rm -r /opt/source \
    && useradd --create-home --uid 1000 flywheel \
    && install -d -o flywheel /data /tls

USER flywheel
WORKDIR /data
ENV PATH=/opt/flywheel/bin:$PATH FLYWHEEL_HOME=/data/home FLYWHEEL_SANDBOX=native HF_HOME=/data/models
ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
CMD ["flywheel", "doctor"]
