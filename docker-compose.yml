# A Postgres to try omop-dml on, reachable from this machine only. See docs/databases.md.
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_DB: omop
      POSTGRES_PASSWORD: ${PGPASSWORD:?set PGPASSWORD to a password of your choice}
    ports:
      - "127.0.0.1:5432:5432"
    shm_size: 1gb
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=postgres", "--dbname=omop"]
      interval: 2s
      retries: 30

volumes:
  postgres-data:
