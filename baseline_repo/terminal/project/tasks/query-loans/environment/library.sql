CREATE TABLE members (id, name);
CREATE TABLE loans (member, book, returned);
INSERT INTO members VALUES (1, 'Uma'), (2, 'Ted'), (3, 'Sal');
INSERT INTO loans VALUES (1, 'A', NULL), (1, 'B', NULL), (2, 'C', '2025-01-02');
