# From the checkout's root: docker build --file docker/Dockerfile --tag faust-provenance:0.1.0 .
# The full image compiles capture's hooks, or fails. The final one needs no compiler to run them.
FROM python:3.12 AS build
ARG REQUIRE_COMPILED_HOOKS=1
WORKDIR /source
COPY README.md constraints.txt hatch_build.py pyproject.toml ./
COPY agents agents
COPY provenance_plugin provenance_plugin
COPY schemas schemas
RUN python -m venv /venv
RUN /venv/bin/pip install --no-cache-dir --constraint constraints.txt ".[archive,avro]"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --home-dir /data --create-home provenance
COPY --from=build /venv /venv
COPY agents /app/agents
COPY schemas /app/schemas
COPY docker/feed.py /app/feed.py
# An image that adds your own app to /app can run `serve -A`.
ENV PATH=/venv/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1 FAUST_PROVENANCE_DATA_DIR=/data
USER 10001:10001
WORKDIR /data
CMD ["faust-provenance", "serve"]
