def add_months(day, count):
    return day.replace(month=day.month + count)
