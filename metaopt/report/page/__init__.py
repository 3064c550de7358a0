"""The review in a browser: one page, as a file or served live."""
