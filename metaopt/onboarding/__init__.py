"""Before the first run: `init` writes a project, and `check` tries it."""
