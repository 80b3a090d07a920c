-- The decoder's settings, and what they do to a row that cannot be decoded.
CREATE DATABASE undecodable;
\connect undecodable
CREATE EXTENSION pg_tde;
SELECT FROM pg_tde_add_key_provider_file('ring', 'undecodable.keyring');
SELECT FROM pg_tde_set_principal_key('main', 'ring');

SELECT name, setting, context, enumvals FROM pg_settings
WHERE name IN ('tdeoutput.on_undecodable', 'tdeoutput.position_cache') ORDER BY name;
SET tdeoutput.on_undecodable = guess;

CREATE ROLE regress_consumer REPLICATION;
SET ROLE regress_consumer;
SET tdeoutput.on_undecodable = skip;
SET tdeoutput.position_cache = off;
RESET ROLE;
DROP ROLE regress_consumer;

-- pg_tde does not log where the old key was, when a column before it may be null.
CREATE TABLE shifted (opt int, id int PRIMARY KEY) USING tde_heap_basic;
SELECT FROM pg_create_logical_replication_slot('undecodable', 'test_decoding');
INSERT INTO shifted VALUES (NULL, 1);
UPDATE shifted SET id = 2;
DELETE FROM shifted;

CREATE VIEW changes AS
    SELECT data FROM pg_logical_slot_get_changes('undecodable', NULL, NULL) WHERE data LIKE 'table%';

-- The messages hold an LSN, so only their SQLSTATEs are printed as they come.
\set VERBOSITY sqlstate
TABLE changes;
SELECT regexp_replace(:'LAST_ERROR_MESSAGE', '\w+/\w+', 'X/Y') AS message;

SET tdeoutput.on_undecodable = skip;
TABLE changes;

-- The slot is past the row for good.
RESET tdeoutput.on_undecodable;
INSERT INTO shifted VALUES (3, 3);
TABLE changes;

SELECT FROM pg_drop_replication_slot('undecodable');
