# In this folder, with SHARDMQ_PASSWORD in the environment: docker compose up -d

name: shardmq

services:
  shardmq:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      # guest is refused from outside the container.
      SHARDMQ_ADMIN_USER: admin
      SHARDMQ_ADMIN_PASSWORD: ${SHARDMQ_PASSWORD:?choose a password for admin}
      # For the health check, and for `docker compose exec shardmq shardmq queues`.
      SHARDMQ_USER: admin
      SHARDMQ_PASSWORD: ${SHARDMQ_PASSWORD}
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - data:/var/lib/shardmq
    healthcheck:
      test: [CMD, shardmq, status]
      start_period: 1m
    restart: unless-stopped
    # A stop gives the disk a minute.
    stop_grace_period: 90s
    ulimits:
      nofile: 524288
      memlock: 67108864
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # Docker's own profile forbids io_uring.
      - seccomp=./seccomp.json

volumes:
  data:
