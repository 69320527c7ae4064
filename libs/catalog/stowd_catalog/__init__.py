"""The schema and its named SQL: the only code that speaks to PostgreSQL."""
