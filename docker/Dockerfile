# From the repository's root: docker build -f docker/Dockerfile --target cpu -t absa:cpu .
FROM python:3.14.8-slim-bookworm AS runtime

# Debian keeps only the latest build of a package, so a pinned version would stop installing.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 absa \
    && install -d -o absa /home/absa/airflow /home/absa/airflow/dags /home/absa/airflow/logs

COPY . /usr/src/absa
WORKDIR /usr/src/absa
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt .
ENV ORT_DISABLE_TELEMETRY=1

# For spark.kubernetes.container.image. Executors need the driver's Python version, which Spark's own image lacks.
FROM runtime AS executor
COPY docker/executor-entrypoint.sh /usr/local/bin/
USER 10001
WORKDIR /home/absa
ENTRYPOINT ["tini", "--", "executor-entrypoint.sh"]

FROM runtime AS base
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt ".[airflow]" "apache-airflow-providers-postgres[psycopg2]"
ENV AIRFLOW_HOME=/home/absa/airflow
ENTRYPOINT ["tini", "--"]
CMD ["absa", "--help"]

# torch's wheels include the CUDA 13 libraries. The host needs NVIDIA driver 580 or later, and the container toolkit.
FROM base AS cuda
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt ".[torch]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/absa

FROM base AS cpu
USER 10001
WORKDIR /home/absa
