# A whole installation on one host. See docs/cluster.md.
name: flywheel

x-flywheel: &flywheel
  image: swe-flywheel
  restart: unless-stopped
  init: true

x-shared: &shared
  PREFECT_API_URL: http://server:4200/api
  FLYWHEEL_STORE_BLOBS: s3://flywheel/blobs
  AWS_ENDPOINT_URL: http://blobs:8333
  AWS_ACCESS_KEY_ID: flywheel
  AWS_SECRET_ACCESS_KEY: ${FLYWHEEL_PASSWORD:?set it to letters and digits}

# The native sandbox makes user namespaces and mounts, which Docker's default profiles forbid. No capability is added.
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
    command: server -s3 -dir=/data
    environment: *shared
    volumes: [blobs:/data]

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
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 3m

  scheduler:
    <<: *flywheel
    command: dask scheduler --port 8786 --no-dashboard

  worker:
    <<: [*flywheel, *sandboxing]
    command: dask worker tcp://scheduler:8786 --nthreads ${WORKER_THREADS:-2} --memory-limit 0
    environment: *shared
    deploy: {replicas: 2}
    depends_on: [scheduler]

  coordinator:
    <<: [*flywheel, *sandboxing]
    command: [flywheel, serve, --config, /etc/flywheel.toml, --cron, "${CRON:-0 2 * * *}"]
    environment:
      <<: *shared
      PREFECT_UI_URL: http://127.0.0.1:4200
      FLYWHEEL_STORE_URL: postgresql://flywheel:${FLYWHEEL_PASSWORD}@database/flywheel
      FLYWHEEL_CLUSTER_ADDRESS: tcp://scheduler:8786
    volumes:
      - coordinator:/data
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
