# Airflow on PostgreSQL, a Spark master with two workers, and S3. See docs/cluster.md.
name: absa

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: absa
  AWS_SECRET_ACCESS_KEY: ${ABSA_S3_SECRET:?set it in docker/.env}

x-absa: &absa
  image: absa:${ABSA_IMAGE:-cpu}
  # Only `init` builds the image. Concurrent builds of one tag can conflict.
  pull_policy: never
  restart: unless-stopped
  environment: &aws
    <<: *s3-keys
    AWS_DEFAULT_REGION: us-east-1
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_EC2_METADATA_DISABLED: "true"

x-airflow: &airflow
  <<: *absa
  environment: &airflow-settings
    <<: *aws
    ABSA_CONFIG: /etc/absa.toml
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${ABSA_DATABASE_SECRET:?set it in docker/.env}@postgres/airflow
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
  # The services share airflow.cfg, with the keys that `init` generates, and the DAGs and logs.
  volumes:
    - ./absa.toml:/etc/absa.toml:ro
    - airflow:/home/absa/airflow
  depends_on:
    init:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:15.10-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${ABSA_DATABASE_SECRET:?set it in docker/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=airflow]
      interval: 5s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -dir=/data -s3 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3-keys
    ports:
      - 127.0.0.1:8333:8333
    volumes:
      - s3:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 30s

  init:
    <<: *airflow
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${ABSA_IMAGE:-cpu}
    pull_policy: build
    restart: "no"
    command:
      - sh
      - -ec
      - |
        python -c 'import boto3; s3 = boto3.resource("s3"); s3.Bucket("absa") in s3.buckets.all() or s3.create_bucket(Bucket="absa")'
        airflow db migrate
        absa airflow install
    depends_on:
      postgres:
        condition: service_healthy
      s3:
        condition: service_healthy

  api-server:
    <<: *airflow
    command: airflow api-server
    ports:
      - 127.0.0.1:8080:8080

  scheduler:
    <<: *airflow
    command: airflow scheduler --skip-serve-logs

  dag-processor:
    <<: *airflow
    command: airflow dag-processor

  triggerer:
    <<: *airflow
    command: airflow triggerer --skip-serve-logs

  spark-master:
    <<: *absa
    command: spark-class org.apache.spark.deploy.master.Master --host spark-master
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false

  spark-worker:
    <<: *absa
    command: spark-class org.apache.spark.deploy.worker.Worker --work-dir /home/absa/work spark://spark-master:7077
    environment:
      <<: *aws
      SPARK_LOG_DIR: /home/absa/logs
    deploy:
      replicas: 2
    depends_on:
      - spark-master

volumes:
  airflow:
  postgres:
  s3:
