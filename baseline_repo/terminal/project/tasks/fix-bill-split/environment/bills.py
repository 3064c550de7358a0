def split(cents, people):
    return [round(cents / people)] * people
