\echo Use "ALTER EXTENSION tdeoutput UPDATE" to load this file. \quit

CREATE FUNCTION tdeoutput.skip_undecodable(slot_name name, relation regclass DEFAULT NULL,
                                           up_to pg_lsn DEFAULT NULL) RETURNS pg_lsn
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_skip_undecodable';

CREATE FUNCTION tdeoutput.cancel_skip(slot_name name) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_cancel_skip';

REVOKE ALL ON FUNCTION tdeoutput.skip_undecodable, tdeoutput.cancel_skip FROM PUBLIC;
