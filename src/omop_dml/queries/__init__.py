"""From definitions to SQLAlchemy statements, the same for every engine. No connections."""
