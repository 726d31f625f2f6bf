"""The admin database, which answers PgBouncer's commands so that its scripts and exporters keep working."""
