# A rehearsal with a server and three sites, each of which mounts only its own keys and data.
# docs/deployment.md has the commands.
name: fedrobust

x-party: &party
  image: fedrobust:cpu
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
  # Private keys are readable only by their owner, so every party runs as the host's user.
  user: ${OWNER:-1000:1000}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-site: &site
  <<: *party
  depends_on: [server]

services:
  certificates:
    <<: *party
    profiles: [setup]
    command: certificates /rehearsal/keys --sites 3 --host server
    volumes:
      - ./rehearsal:/rehearsal

  split:
    <<: *party
    profiles: [setup]
    command: split /manifest.yaml /rehearsal/data
    volumes:
      - ./manifest.yaml:/manifest.yaml:ro
      - ./rehearsal:/rehearsal

  server:
    <<: *party
    command: >-
      serve /manifest.yaml --listen 0.0.0.0:9400 --keys /keys
      --public /data/public.npz --test /data/test.npz --out /run-folder
    volumes:
      - ./manifest.yaml:/manifest.yaml:ro
      - ./rehearsal/keys/server:/keys:ro
      - ./rehearsal/data/public.npz:/data/public.npz:ro
      - ./rehearsal/data/test.npz:/data/test.npz:ro
      - ./rehearsal/run:/run-folder

  site-0:
    <<: *site
    command: join server:9400 --keys /keys --data /data/site.npz
    volumes:
      - ./rehearsal/keys/site-0:/keys:ro
      - ./rehearsal/data/site-0.npz:/data/site.npz:ro

  site-1:
    <<: *site
    command: join server:9400 --keys /keys --data /data/site.npz
    volumes:
      - ./rehearsal/keys/site-1:/keys:ro
      - ./rehearsal/data/site-1.npz:/data/site.npz:ro

  site-2:
    <<: *site
    profiles: [cpu]
    command: join server:9400 --keys /keys --data /data/site.npz
    volumes:
      - ./rehearsal/keys/site-2:/keys:ro
      - ./rehearsal/data/site-2.npz:/data/site.npz:ro

  site-2-gpu:
    <<: *site
    profiles: [gpu]
    image: fedrobust:cuda
    build: {context: .., dockerfile: docker/Dockerfile, target: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
    command: join server:9400 --keys /keys --data /data/site.npz --device cuda
    volumes:
      - ./rehearsal/keys/site-2:/keys:ro
      - ./rehearsal/data/site-2.npz:/data/site.npz:ro
