def retry(function, tries):
    for _ in range(tries + 1):
        try:
            return function()
        except Exception:
            pass
