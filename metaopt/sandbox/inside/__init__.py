"""What runs inside a container: its first process, and the work on a workspace's files.

A local workspace uses the same code for its files. It keeps to the standard library.
"""
