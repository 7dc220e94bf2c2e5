# Put GNOSIS_RPC_URL=… and any other setting in .env, then: docker compose up --build
# Compose reads that file by its own rules: put a value that holds a $ in single quotes.
services:
  indexer:
    build: .
    env_file: .env
    environment:
      DATABASE_URL: postgres://cow:${POSTGRES_PASSWORD:-cow}@postgres/cow
      HOST: 0.0.0.0
      PORT: "3000"
      # Requests a minute. Behind a proxy, set TRUSTED_PROXIES too, or all of its clients count as one.
      CLIENT_RATE_LIMIT: ${CLIENT_RATE_LIMIT-600}
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      postgres:
        condition: service_healthy
    read_only: true
    tmpfs: /tmp # for `demo`
    restart: unless-stopped
    stop_grace_period: 30s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: cow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-cow}
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 256mb
    healthcheck:
      # Over TCP, because the server that initialises a new volume answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cow]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
