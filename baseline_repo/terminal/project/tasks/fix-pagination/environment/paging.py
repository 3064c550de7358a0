def page(items, number, size):
    return items[(number - 1) * size : number * size + 1]


def page_count(items, size):
    return len(items) // size
