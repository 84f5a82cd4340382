# A scheduler, two workers and an object store on one machine. No port is published, because whoever
# reaches a dask scheduler can run code on its workers.
#
#   export AWS_ACCESS_KEY_ID=measureprop AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 20) DATA=$PWD
#   docker compose -f deploy/compose.yaml up --build --detach
#   docker compose -f deploy/compose.yaml run client measureprop build /data/edges.csv -o s3://data/graph.zarr
#   docker compose -f deploy/compose.yaml run client measureprop submit s3://data/graph.zarr \
#       --seeds /data/seeds.csv --scheduler tcp://scheduler:8786 --run-dir s3://data/run -o s3://data/labels.parquet
name: measureprop

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key name for the object store}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the object store}

x-measureprop: &measureprop
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://store:8333
    AWS_EC2_METADATA_DISABLED: "true"

services:
  store:
    image: chrislusf/seaweedfs
    command: [server, -dir=/data, -s3]
    environment: *keys
    volumes: [store:/data]

  bucket:
    <<: *measureprop
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('data', exist_ok=True)"]
    depends_on: [store]
    restart: on-failure

  scheduler:
    <<: *measureprop
    command: [dask, scheduler, --port, "8786", --no-dashboard]

  worker:
    <<: *measureprop
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --memory-limit, 4GiB, --no-dashboard]
    depends_on: [scheduler, store]
    restart: unless-stopped
    deploy:
      replicas: 2
      resources:
        limits: {cpus: "2", memory: 4g}

  client:
    <<: *measureprop
    profiles: [client]
    volumes: ["${DATA:?name the directory of your edges and seeds}:/data:ro"]

volumes:
  store:
