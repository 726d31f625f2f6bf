# PostgreSQL with pgherd in front of it. From this directory:
#
#   mkdir -m 700 secrets && openssl rand -hex 16 > secrets/postgres_password
#   docker compose up --build
#   PGPASSWORD=$(cat secrets/postgres_password) psql -h 127.0.0.1 -p 6432 -U postgres
services:
  db:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
    secrets: [postgres_password]
    volumes: ["data:/var/lib/postgresql/data"]

  pgherd:
    build: ../..
    command: [run, --watch, /etc/pgherd/pgherd.toml]
    depends_on: [db]
    ports: ["127.0.0.1:6432:6432"]
    secrets: [postgres_password]
    volumes: ["./settings:/etc/pgherd:ro"] # a directory, since editors replace the file
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s # over workers.drain_delay and workers.drain_timeout together

secrets:
  postgres_password:
    file: ./secrets/postgres_password

volumes:
  data:
