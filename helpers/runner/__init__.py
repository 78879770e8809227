"""The `conceptbook` command. It sees notebooks only as files."""
