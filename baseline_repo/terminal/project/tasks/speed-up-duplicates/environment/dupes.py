def repeated(items):
    found = []
    for item in items:
        if items.count(item) > 1 and item not in found:
            found.append(item)
    return found
