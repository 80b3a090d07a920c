\echo Use "CREATE EXTENSION tdeoutput" to load this file. \quit

CREATE SCHEMA tdeoutput;
GRANT USAGE ON SCHEMA tdeoutput TO PUBLIC;

-- Decoding needs no catalog objects. Loading the library shows that it fits this server, and makes
-- its settings known.
LOAD 'MODULE_PATHNAME';
