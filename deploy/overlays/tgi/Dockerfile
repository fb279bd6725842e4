# docker build -t callgate-tgi:3.3.7 deploy/overlays/tgi
ARG BASE=ghcr.io/huggingface/text-generation-inference:3.3.7
FROM ${BASE}
# TGI's image keeps its Python under /root, so as it comes it runs only as root:
# https://github.com/huggingface/text-generation-inference/issues/3082
RUN chmod a+rx /root
USER 65532:65532
