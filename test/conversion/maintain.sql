\set kind random(1, 14)
\if :kind <= 7
CALL alter_tables(:kind);
\elif :kind <= 10
VACUUM (FREEZE) keyed;
\else
VACUUM (ANALYZE) keyless;
\endif
