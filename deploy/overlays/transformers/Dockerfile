# docker build -t callgate-transformers:5.27.1 deploy/overlays/transformers
ARG BASE=docker.io/library/python:3.11-slim
FROM ${BASE}
RUN python3 -m venv /opt/transformers \
 && /opt/transformers/bin/pip install --quiet --no-cache-dir torch==2.13.0 'transformers[serving]==5.27.1'
ENV PATH=/opt/transformers/bin:$PATH
USER 65532:65532
ENTRYPOINT ["transformers"]
