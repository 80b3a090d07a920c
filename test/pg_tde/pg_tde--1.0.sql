\echo Use "CREATE EXTENSION pg_tde" to load this file. \quit

-- The part of pg_tde's interface that the tests use.

CREATE FUNCTION pg_tdeam_basic_handler(internal) RETURNS table_am_handler
    AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE ACCESS METHOD tde_heap_basic TYPE TABLE HANDLER pg_tdeam_basic_handler;

CREATE FUNCTION pg_tde_add_key_provider_file(provider_name text, file_path text) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION pg_tde_set_principal_key(principal_key_name text, provider_name text) RETURNS bool
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION pg_tde_rotate_principal_key(new_principal_key_name text DEFAULT NULL,
                                            new_provider_name text DEFAULT NULL) RETURNS bool
    AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION pg_tde_extension_initialize() RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
SELECT pg_tde_extension_initialize();

-- The handler of the block-level method, whose rows reach the decoder in the clear.
CREATE FUNCTION pg_tdeam_handler(internal) RETURNS table_am_handler
    AS 'MODULE_PATHNAME' LANGUAGE C;

-- Instruments that pg_tde does not have.

-- Writes a record of pg_tde's resource manager, and does nothing else.
CREATE FUNCTION stand_in_log_record(info int, payload bytea) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION stand_in_relation_key(regclass) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

-- A memory_probe is written like a bytea, as the complement of some secret. It prints as the number
-- of copies of that secret in the process that prints it, which may be in the middle of decoding.
CREATE TYPE memory_probe;
CREATE FUNCTION memory_probe_in(cstring) RETURNS memory_probe
    AS 'byteain' LANGUAGE internal IMMUTABLE STRICT;
CREATE FUNCTION memory_probe_out(memory_probe) RETURNS cstring
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT;
CREATE TYPE memory_probe (INPUT = memory_probe_in, OUTPUT = memory_probe_out, LIKE = bytea);
