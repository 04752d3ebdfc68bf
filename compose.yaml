# A shared trommel with PostgreSQL and Prometheus. docs/team.md explains the variables.
name: trommel

services:
  trommel:
    build: .
    restart: unless-stopped
    # Running streams get this long to end.
    stop_grace_period: 10m
    ports:
      - "${PUBLISH_ON:-127.0.0.1}:8750:8750"
    environment:
      TROMMEL_ACCESS__USER_TOKEN: ${TROMMEL_ACCESS__USER_TOKEN:?set it to a secret}
      TROMMEL_ACCESS__ADMIN_TOKEN: ${TROMMEL_ACCESS__ADMIN_TOKEN:?set it to another secret}
      TROMMEL_ACCESS__PROTECT_PROXY: ${TROMMEL_ACCESS__PROTECT_PROXY:-true}
      # Prometheus knows it as `trommel`.
      TROMMEL_ACCESS__HOSTS: trommel,${TROMMEL_ACCESS__HOSTS:-localhost}
      TROMMEL_STORE__URL: postgres://trommel:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/trommel?sslmode=disable
      TROMMEL_LOG__FORMAT: json
    volumes:
      - trommel:/data
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: trommel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed while the database is first set up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trommel]
      interval: 5s
      retries: 12

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:9090:9090"
    secrets:
      - user_token
    volumes:
      - ./config/prometheus/compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./config/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

secrets:
  user_token:
    environment: TROMMEL_ACCESS__USER_TOKEN

volumes:
  trommel:
  postgres:
  prometheus:
