# One image for the scheduler, the workers and the client. From the repository's root:
#   docker build -f deploy/Dockerfile -t measureprop .
FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /src/
COPY measureprop /src/measureprop
RUN pip install --no-cache-dir "/src[s3,mincut]" && rm -r /src && useradd --create-home --uid 1000 measureprop

USER 1000
WORKDIR /home/measureprop
# Kernels are compiled for the machine that runs them, on first use.
ENV NUMBA_CACHE_DIR=/home/measureprop/.cache/numba
CMD ["measureprop", "--help"]
