# Any Debian image with Python 3.11 or later and its venv module will do.
ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=serve
WORKDIR /source
RUN python3 -m venv /opt/betastream
COPY pyproject.toml constraints.txt README.md ./
COPY stream stream
RUN --mount=type=cache,target=/root/.cache/pip \
    /opt/betastream/bin/pip install --disable-pip-version-check --constraint constraints.txt \
        ".${EXTRAS:+[$EXTRAS]}" \
    && /opt/betastream/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin betastream
COPY --from=build /opt/betastream /opt/betastream
COPY --chmod=644 deploy/healthcheck.py /opt/betastream/healthcheck.py

ENV PATH=/opt/betastream/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    BETASTREAM_HOST=0.0.0.0

# A number, because Kubernetes cannot tell from a name that a user is not root.
USER 10001:10001
EXPOSE 9108 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s \
    CMD ["python3", "-I", "/opt/betastream/healthcheck.py"]
ENTRYPOINT ["betastream"]
CMD ["run"]
