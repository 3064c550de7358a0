def seconds(text):
    """Parses "90s", "1h30m" or "2d 4h". A bare number is minutes. Anything else is a ValueError."""
