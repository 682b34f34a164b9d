# A whole installation on one host. See docs/cluster.md.
# Every user of the host can reach a container's address, so each service requires the password or a certificate.
name: flywheel

x-flywheel: &flywheel
  image: swe-flywheel
  restart: unless-stopped
  init: true

x-dask: &dask
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: "[]"
  DASK_DISTRIBUTED__WORKER__HTTP__ROUTES: "[]"

x-shared: &shared
  <<: *dask
  PREFECT_API_URL: http://server:4200/api
  PREFECT_API_AUTH_STRING: flywheel:${FLYWHEEL_PASSWORD}
  FLYWHEEL_STORE_BLOBS: s3://flywheel/blobs
  AWS_ENDPOINT_URL: http://blobs:8333
  AWS_ACCESS_KEY_ID: flywheel
  AWS_SECRET_ACCESS_KEY: ${FLYWHEEL_PASSWORD:?set it to letters and digits}

# The native sandbox creates user namespaces and mounts, which Docker's default profiles forbid. No capability is added.
x-sandboxing: &sandboxing
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: flywheel
      POSTGRES_PASSWORD: ${FLYWHEEL_PASSWORD}
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/prefect.sql}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username flywheel
      interval: 5s

  blobs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway checks a login. Its gRPC port, which adds accounts, requires the certificate.
    command: server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment:
      <<: *shared
      WEED_GRPC_CA: /tls/dask.pem
      WEED_GRPC_S3_CERT: /tls/dask.pem
      WEED_GRPC_S3_KEY: /tls/dask.pem
    volumes: [blobs:/data, tls:/tls:ro]
    depends_on:
      certificate: {condition: service_completed_successfully}

  bucket:
    <<: *flywheel
    restart: on-failure
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('flywheel', exist_ok=True)"]
    environment: *shared
    depends_on: [blobs]

  server:
    <<: *flywheel
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://flywheel:${FLYWHEEL_PASSWORD}@database/prefect
      PREFECT_SERVER_API_AUTH_STRING: flywheel:${FLYWHEEL_PASSWORD}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 3m

  certificate:
    <<: *flywheel
    restart: "no"
    command:
      - sh
      - -c
      - >-
        test -s /tls/dask.pem ||
        openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=dask -keyout /tls/dask.pem -out /tls/dask.pem
    volumes: [tls:/tls]

  scheduler:
    <<: *flywheel
    command: dask scheduler --protocol tls --port 8786 --no-dashboard
    environment: *dask
    volumes: [tls:/tls:ro]
    depends_on:
      certificate: {condition: service_completed_successfully}

  worker:
    <<: [*flywheel, *sandboxing]
    command: dask worker tls://scheduler:8786 --nthreads ${WORKER_THREADS:-2} --memory-limit 0 --no-dashboard
    environment: *shared
    volumes: [tls:/tls:ro]
    deploy: {replicas: 2}
    depends_on: [scheduler]

  coordinator:
    <<: [*flywheel, *sandboxing]
    command: [flywheel, serve, --config, /etc/flywheel.toml, --cron, "${CRON:-0 2 * * *}"]
    environment:
      <<: *shared
      PREFECT_UI_URL: http://127.0.0.1:4200
      FLYWHEEL_STORE_URL: postgresql://flywheel:${FLYWHEEL_PASSWORD}@database/flywheel
      FLYWHEEL_CLUSTER_ADDRESS: tls://scheduler:8786
    volumes:
      - coordinator:/data
      - tls:/tls:ro
      - ${FLYWHEEL_CONFIG:-../examples/demo.toml}:/etc/flywheel.toml:ro
    depends_on:
      server: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
      worker: {condition: service_started}

configs:
  databases:
    content: CREATE DATABASE prefect;

volumes:
  database:
  blobs:
  coordinator:
  tls:
