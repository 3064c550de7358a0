def fetch(name):
    return name.title()


def prefetch(names):
    return [fetch(name) for name in names]
