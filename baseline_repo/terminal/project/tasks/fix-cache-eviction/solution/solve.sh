#!/bin/sh
cat > lru.py <<'EOF'
class Cache:
    def __init__(self, size):
        self.size, self.data = size, {}

    def get(self, key):
        if key in self.data:
            self.put(key, self.data[key])
        return self.data.get(key)

    def put(self, key, value):
        self.data.pop(key, None)
        self.data[key] = value
        if len(self.data) > self.size:
            del self.data[next(iter(self.data))]
EOF
