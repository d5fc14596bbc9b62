# From the repository's root: docker build -f deploy/Dockerfile -t shardmq .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin shardmq

FROM debian:bookworm-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/shardmq shardmq \
    && install -d -o shardmq -g shardmq -m 700 /var/lib/shardmq
COPY --from=build /src/target/release/shardmq /usr/local/bin/
# By number, so that an orchestrator can tell that it isn't root.
USER 10001:10001
ENV SHARDMQ_DATA_DIR=/var/lib/shardmq \
    SHARDMQ_LISTEN=0.0.0.0:5672 \
    SHARDMQ_HTTP_LISTEN=0.0.0.0:15672 \
    SHARDMQ_METRICS_LISTEN=0.0.0.0:15692
VOLUME /var/lib/shardmq
EXPOSE 5672 15672 15692
ENTRYPOINT ["shardmq"]
