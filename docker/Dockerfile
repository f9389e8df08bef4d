# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t fedrobust:cpu .
#   docker build -f docker/Dockerfile --target cuda -t fedrobust:cuda .

FROM python:3.14-slim AS base
# Torch asks for the user's name, and Compose may run as an id that has none.
ENV HOME=/tmp USER=fedrobust PYTHONUNBUFFERED=1 FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
RUN useradd --uid 1000 --no-create-home fedrobust
WORKDIR /work
EXPOSE 9400
ENTRYPOINT ["fedrobust"]

# PyPI's torch brings the CUDA libraries, so the host needs only a driver and the container toolkit.
FROM base AS cuda
RUN --mount=target=/source pip install --no-cache-dir /source
USER 1000

FROM base AS cpu
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu \
    "torch>=2.16.0" "torchvision>=0.29.2"
RUN --mount=target=/source pip install --no-cache-dir /source
USER 1000
