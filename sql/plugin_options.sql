-- The plugin takes pgoutput's options, refuses what pgoutput refuses, and sends decrypted rows.
CREATE DATABASE plugin_options;
\connect plugin_options
CREATE EXTENSION pg_tde;
SELECT FROM pg_tde_add_key_provider_file('ring', 'plugin_options.keyring');
SELECT FROM pg_tde_set_principal_key('main', 'ring');

CREATE TABLE notes (id int PRIMARY KEY, body text) USING tde_heap_basic;
CREATE PUBLICATION pub FOR TABLE notes;
SELECT FROM pg_create_logical_replication_slot('options', 'tdeoutput');

INSERT INTO notes VALUES (65, 'hello');
UPDATE notes SET id = 66;
SELECT FROM pg_logical_emit_message(true, 'app', 'greeting');
DELETE FROM notes;

-- The printable bytes of each change and message, after the OID or LSN that it begins with.
CREATE FUNCTION changes(VARIADIC options text[]) RETURNS TABLE (kind text, rest text)
BEGIN ATOMIC
    SELECT letter, regexp_replace(
        encode(substr(data, CASE letter WHEN 'M' THEN 11 ELSE 6 END), 'escape'),
        '(\\000|[\x01-\x1f])+', ' ', 'g')
    FROM pg_logical_slot_peek_binary_changes('options', NULL, NULL, VARIADIC options),
        chr(get_byte(data, 0)) letter
    WHERE letter NOT IN ('B', 'C', 'R');
END;
\pset format unaligned
\pset tuples_only on
\set VERBOSITY sqlstate

SELECT * FROM changes('proto_version', '1', 'publication_names', 'pub');

SELECT * FROM changes('proto_version', '3', 'publication_names', 'pub', 'binary', 'on', 'messages', 'on',
    'streaming', 'on');

-- Bad options.
SELECT changes('proto_version', '99', 'publication_names', 'pub') IS NULL;
SELECT changes('proto_version', 'one', 'publication_names', 'pub') IS NULL;
SELECT changes('proto_version', '1') IS NULL;
SELECT changes('proto_version', '1', 'publication_names', 'pub', 'binary', 'on', 'binary', 'on') IS NULL;
SELECT changes('proto_version', '1', 'publication_names', 'pub', 'colour', 'blue') IS NULL;
\echo :LAST_ERROR_MESSAGE

-- The output is binary.
SELECT pg_logical_slot_peek_changes('options', NULL, NULL, 'proto_version', '1', 'publication_names', 'pub');

-- None of those errors harms the session.
SELECT count(*) FROM changes('proto_version', '1', 'publication_names', 'pub');

SELECT FROM pg_drop_replication_slot('options');
