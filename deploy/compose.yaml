# SELVEDGE_ADMIN_TOKEN=$(openssl rand -hex 16) docker compose -f deploy/compose.yaml up --build
# Visitors get http://localhost:8080, and the status page is at http://localhost:8081.
services:
  edge:
    build: ..
    environment:
      SELVEDGE_ORIGIN: http://web:80
      SELVEDGE_ADMIN: ":8081"
      SELVEDGE_ADMIN_TOKEN: ${SELVEDGE_ADMIN_TOKEN:?set a token for the admin API}
    ports:
      - "8080:8080"
      - "127.0.0.1:8081:8081"
    read_only: true
    # The Dockerfile has this too. An image from a release does not, since the OCI format has no place for it.
    healthcheck:
      test: [CMD, selvedge, ready]
    # Longer than shutdown_timeout, so that requests can finish.
    stop_grace_period: 30s
    restart: unless-stopped

  # Put your own site here.
  web:
    image: nginx:stable
