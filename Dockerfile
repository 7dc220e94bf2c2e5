FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY schema schema
COPY config config
COPY migrations migrations
COPY benches benches
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked --bin cow-indexer && cp target/release/cow-indexer /usr/local/bin/

# No Postgres in here: the container needs DATABASE_URL.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin cow
COPY --from=build /usr/local/bin/cow-indexer /usr/local/bin/
USER 10001
ENV HOST=0.0.0.0 PORT=3000 LOG_FORMAT=json
EXPOSE 3000
# A first backfill can take hours. The first success ends the start period.
HEALTHCHECK --interval=15s --timeout=5s --start-period=24h \
    CMD ["sh", "-c", "curl --fail --silent --show-error http://127.0.0.1:$PORT/readyz"]
ENTRYPOINT ["cow-indexer"]
