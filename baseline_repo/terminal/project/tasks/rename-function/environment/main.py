import users

print(users.fetch('al'), users.prefetch(['bo']))
