class Cache:
    def __init__(self, size):
        self.size, self.data = size, {}

    def get(self, key):
        return self.data.get(key)

    def put(self, key, value):
        if len(self.data) >= self.size:
            del self.data[next(iter(self.data))]
        self.data[key] = value
