"""SQL for a ledger in SQLite, whose total shows a torn copy."""

# Each commit moves money between far pages, so a copy of two moments has the wrong total.
LEDGER = """CREATE TABLE accounts (money, filler); CREATE TABLE commits (token);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400)
INSERT INTO accounts SELECT 0, randomblob(3000) FROM n;"""
TRANSFER = """BEGIN; UPDATE accounts SET money = money + 1 WHERE rowid = 1;
UPDATE accounts SET money = money - 1 WHERE rowid = 400; INSERT INTO commits VALUES (randomblob(500)); COMMIT;"""
