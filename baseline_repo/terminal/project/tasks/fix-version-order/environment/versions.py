def latest(tags):
    return max(tags)
